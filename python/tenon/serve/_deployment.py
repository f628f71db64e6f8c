"""Starts Ray, and places an engine's replicas on it."""

import re
from typing import Any

import ray
from ray import serve

import tenon
from tenon._engine import StrPath
from tenon.serve._batching import check_batching
from tenon.serve._local_ray import LOOPBACK, is_local, start_ray
from tenon.serve._replica import Replica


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
    max_batch: int = 1,
    batch_wait: float = 0,
    max_request_bytes: int = 64 << 20,
) -> serve.Application:
    """A Ray Serve application for an engine or its file, which is sent to each replica.

    Args:
        name: The model's name in URLs.
        threads: The cores that each replica takes.
        gpus: The GPUs that each takes, such as 0.5; by default 1 if the engine is on one.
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
    if not isinstance(engine, tenon.Engine):
        engine = tenon.load(engine)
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
    content = [ray.put(engine.dumps())]
    return deployment.bind(content, name, threads, max_batch, batch_wait, max_request_bytes)


def run(
    engine: tenon.Engine | StrPath, *, host: str = LOOPBACK, port: int = 8000, **options: Any
) -> str:
    """Serves `application(engine, **options)` until `shutdown`, and returns the server's URL.

    The server has no authentication, so give another `host` only on a network that you trust.
    """
    served = application(engine, **options)
    serve.start(http_options={"host": host, "port": port})
    serve.run(served, name="tenon")
    return f"http://{host}:{port}"


def shutdown() -> None:
    """Stops what `run` has started."""
    if ray.is_initialized():
        serve.delete("tenon")
        ray.shutdown()
