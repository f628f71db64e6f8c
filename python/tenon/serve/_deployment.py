"""Starts Ray, and places an engine's replicas on it."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client

import tenon
from tenon._engine import StrPath
from tenon.serve._batching import check_batching
from tenon.serve._local_ray import LOOPBACK, is_local, start_ray
from tenon.serve._replica import Replica

_APPLICATION = "tenon"
# Undoes what `run` has started, and nothing that the user has.
_running = ExitStack()


def _require_room(replicas: int, needs: dict[str, float]) -> None:
    """Ray would wait without end for what one machine lacks. A cluster may grow."""
    for resource, each in needs.items():
        present = ray.cluster_resources().get(resource, 0)
        if each * replicas > present and is_local():
            raise tenon.Error(
                f"{replicas} replicas need {each * replicas:g} {resource}s, but Ray has {present:g}"
            )


def application(
    engine: tenon.Engine | StrPath,
    *,
    name: str = "model",
    replicas: int = 1,
    threads: int = 1,
    gpus: float | None = None,
    plugins: Sequence[StrPath] = (),
    max_batch: int = 1,
    batch_wait: float = 0,
    max_request_bytes: int = 64 << 20,
) -> serve.Application:
    """A Ray Serve application for an engine or its file, which is sent to each replica.

    This process keeps the engine for the replicas that start later, so it must outlive them.

    Args:
        name: The model's name in URLs.
        threads: The cores that each replica takes.
        gpus: The GPUs that each takes, such as 0.5; by default 1 if the engine is on one here.
        plugins: The libraries of the engine's plugins, at paths that every machine has.
        max_batch: The most examples that requests may share a run with. Above 1, you state that
            the first axis of every input and output counts independent examples.
        batch_wait: Seconds that a request waits for company. Those that arrive during a run share
            the next one in any case.
        max_request_bytes: A larger body, before or after decompression, gets a 413.

    Raises:
        Error: The engine cannot be loaded, or its requests cannot share a run.
    """
    if not re.fullmatch(r"[\w.-]+", name):
        raise tenon.Error(f"the name '{name}' must be letters, digits, '_', '.' and '-'")
    if min(replicas, threads, max_batch, max_request_bytes) < 1:
        raise tenon.Error("replicas, threads, max_batch and max_request_bytes must be at least 1")
    libraries = [str(Path(library).absolute()) for library in plugins]
    for library in libraries:
        tenon.plugin.load(library)
    if isinstance(engine, tenon.Engine):
        content = engine.dumps()
    else:
        # The file goes as it is: the replicas may have the GPU that it was tuned for, and we not.
        path, engine = engine, tenon.load(engine)
        content = Path(path).read_bytes()
    if max_batch > 1:
        check_batching(engine, max_batch)
    if gpus is None:
        gpus = 0 if engine.device == "cpu" else 1
    start_ray()
    _require_room(replicas, {"CPU": threads, "GPU": gpus})
    deployment = serve.deployment(
        Replica,
        name=name,
        num_replicas=replicas,
        max_ongoing_requests=2 * max_batch + 2,
        ray_actor_options={"num_cpus": threads, "num_gpus": gpus},
        logging_config={"enable_access_log": False},
    )
    # In a list, the reference reaches the replica as it is, and the controller holds no copy.
    return deployment.bind(
        [ray.put(content)], libraries, name, threads, max_batch, batch_wait, max_request_bytes
    )


def _stop_idle_serve() -> None:
    if not serve.status().applications:
        serve.shutdown()


def _listen(host: str, port: int, started: ExitStack) -> None:
    """A cluster has one Ray Serve, which would keep its address and ignore ours."""
    if client := _get_global_client(raise_if_no_controller_running=False):
        present = client.http_config
        if (present.host, present.port) != (host, port):
            raise tenon.Error(
                f"Ray Serve is already listening at {present.host}:{present.port}\n"
                "  hint: give that host and port, or shut it down first"
            )
        return
    started.callback(_stop_idle_serve)
    try:
        serve.start(http_options={"host": host, "port": port})
    except ray.exceptions.RayTaskError as failure:
        raise tenon.Error(f"cannot listen at {host}:{port}: {failure.cause}") from None


def run(
    engine: tenon.Engine | StrPath, *, host: str = LOOPBACK, port: int = 8000, **options: Any
) -> str:
    """Serves `application(engine, **options)` until `shutdown`, and returns the server's URL.

    A second call replaces the engine. The server has no authentication, so give another `host`
    only on a network that you trust.
    """
    with ExitStack() as started:
        if not ray.is_initialized():
            started.callback(ray.shutdown)
        served = application(engine, **options)
        _listen(host, port, started)
        started.callback(serve.delete, _APPLICATION)
        serve.run(served, name=_APPLICATION)
        _running.push(started.pop_all())
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def shutdown() -> None:
    """Stops what `run` has started. A Ray or a Ray Serve that was there before stays."""
    _running.close()
