"""Lets requests share a run, by joining them along their first axis."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from tenon import Engine, Error, InputError
from tenon.serve._protocol import Arrays


def _examples_in(request: Arrays) -> int:
    """0 unless all inputs have the same first extent."""
    firsts = {array.shape[0] if array.ndim else 0 for array in request.values()}
    return firsts.pop() if len(firsts) == 1 else 0


def _groups(requests: list[Arrays], max_batch: int) -> Iterator[list[int]]:
    """The numbers of the requests that can be joined."""
    kinds: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, request in enumerate(requests):
        kind = frozenset((name, array.dtype, array.shape[1:]) for name, array in request.items())
        kinds[kind if _examples_in(request) else number].append(number)
    for numbers in kinds.values():
        group: list[int] = []
        examples = 0
        for number in numbers:
            if group and examples + _examples_in(requests[number]) > max_batch:
                yield group
                group, examples = [], 0
            group.append(number)
            examples += _examples_in(requests[number])
        yield group


def _run_joined(engine: Engine, requests: list[Arrays]) -> list[Arrays]:
    joined = {name: np.concatenate([one[name] for one in requests]) for name in requests[0]}
    results = engine.run(joined)
    ends = [0, *itertools.accumulate(map(_examples_in, requests))]
    for name, array in results.items():
        if array.shape[:1] != (ends[-1],):
            raise InputError(f"the first axis of the output '{name}' is not the batch")
    return [
        {name: array[start:end] for name, array in results.items()}
        for start, end in itertools.pairwise(ends)
    ]


def _run_alone(engine: Engine, request: Arrays) -> Arrays | Exception:
    try:
        return engine.run(request)
    except Exception as failure:
        return failure


def run_all(engine: Engine, requests: list[Arrays], max_batch: int) -> list[Arrays | Exception]:
    """Each request's outputs, or its own error: a bad one does not fail its neighbours."""
    outcomes: dict[int, Arrays | Exception] = {}
    for group in _groups(requests, max_batch):
        if len(group) > 1:
            # After a failure, running each alone shows whose fault it was.
            with contextlib.suppress(Exception):
                joined = _run_joined(engine, [requests[number] for number in group])
                outcomes.update(zip(group, joined, strict=True))
                continue
        outcomes.update((number, _run_alone(engine, requests[number])) for number in group)
    return [outcomes[number] for number in range(len(requests))]


def _made_up_request(engine: Engine, seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    request = {}
    for (name, dtype, _), planned in zip(engine.inputs, engine.plans[0].inputs, strict=False):
        shape = (1, *planned.shape[1:])
        is_real = "float" in dtype
        values = random.normal(seed, 1, shape) if is_real else random.integers(0, 2, shape)
        request[name] = values.astype(np.float32 if is_real else dtype)
    return request


def check_batching(engine: Engine, max_batch: int) -> None:
    """Raises Error if the engine cannot take such batches, or shows that its examples interact."""

    def refusal(cause: object) -> Error:
        return Error(f"requests cannot share a run: {cause}\n  hint: serve with max_batch=1")

    fixed = [tensor.name for tensor in engine.inputs if tensor.shape[:1] != (-1,)]
    if fixed:
        raise refusal(f"the input '{fixed[0]}' has no open batch axis")
    if not any(low[0] <= 1 and high[0] >= max_batch for low, high in engine.ranges.values()):
        raise refusal(f"the engine was not built for a range of batches from 1 to {max_batch}")
    requests = [_made_up_request(engine, seed) for seed in range(min(max_batch, 3))]
    try:
        together = _run_joined(engine, requests)
        apart = [engine.run(request) for request in requests]
    except InputError as failure:
        raise refusal(failure) from None
    tolerance = 1e-3 if engine.precision == "fp32" else 3e-2
    for joined, alone in zip(together, apart, strict=True):
        for name, expected in alone.items():
            scale = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=0)
            if joined[name].shape != expected.shape or not np.allclose(
                joined[name], expected, rtol=0, atol=tolerance * scale, equal_nan=True
            ):
                raise refusal(f"an example's '{name}' depends on the others in its batch")
