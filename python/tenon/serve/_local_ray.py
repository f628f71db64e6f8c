"""Keeps a Ray on one machine off the network, since its ports run any code that they are sent.

Ray has no public setting for that on Linux. A test checks every port that listens.
"""

import os
from typing import Any

import ray
from ray._private import ray_constants
from ray.serve._private import replica

LOOPBACK = "127.0.0.1"


def start_ray() -> None:
    """Joins the cluster that RAY_ADDRESS names, or else starts a Ray that stays on loopback.

    Ray's usage reports are off, unless RAY_USAGE_STATS_ENABLED asks for them.
    """
    if ray.is_initialized():
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray reads these two values as a wish for a new Ray, which it would open to the network.
    if os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
        ray.init()
        return
    # This process has read the variable already, and its children have not.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray.init(address="local", include_dashboard=False)


def is_local() -> bool:
    return bool(ray.util.get_node_ip_address() == LOOPBACK)


def confine_replica() -> None:
    """Call it while a replica starts: Ray then opens a port for it, by itself on all interfaces."""
    add_port = replica.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> Any:
        return add_port(server, address.replace("[::]", LOOPBACK))

    if is_local():
        replica.add_port_to_grpc_server = add_loopback_port
