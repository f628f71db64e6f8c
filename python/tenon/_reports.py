"""Looking into a model or an engine, and checking its answers."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tenon import _native
from tenon._build import _model_of
from tenon._engine import Engine, StrPath
from tenon._options import (
    Calibration,
    Samples,
    Shapes,
    by_name,
    names_of,
    precision_options,
    ranges_of,
    split_samples,
)


class Inspection:
    """What a model or an engine holds. Printing it gives the text of `tenon inspect`."""

    def __init__(self, native: _native.Inspection) -> None:
        self._native = native
        data = json.loads(native.json())
        self.inputs: dict[str, str] = {port["name"]: port["type"] for port in data["inputs"]}
        """Each one's type, such as "f32[$batch, 3]", or "" if that cannot be told."""
        self.outputs: dict[str, str] = {port["name"]: port["type"] for port in data["outputs"]}
        self.op_counts: dict[str, int] = data["op_counts"]
        self.unsupported: dict[str, list[str]] = {
            entry["op"]: entry["nodes"] for entry in data["unsupported"]
        }
        """The nodes of each op that Tenon lacks, whether or not the outputs need them."""
        self.failure: str | None = data["failure"] or None
        """Why it cannot be built."""
        self.weights: int = data["weights"]
        self.weight_bytes: int = data["weight_bytes"]
        self.operations: float | None = data["operations"]
        self.activation_bytes: int | None = data["activation_bytes"]
        self.nodes: list[dict[str, Any]] = data["nodes"]
        """A model's nodes, or an engine's inputs, kernels and outputs, as in `json`."""

    def json(self) -> str:
        """What `tenon inspect --json` prints."""
        return self._native.json()

    def html(self) -> str:
        """A page that draws the graph, and needs no other file and no network."""
        return self._native.html()

    def __str__(self) -> str:
        return self._native.text()


class TensorCheck(NamedTuple):
    """A tensor's relative error, against expected values or else the reference evaluator's."""

    name: str
    error: float
    was_expected: bool
    is_output: bool


class Fault(NamedTuple):
    """Where a wrong answer begins. `culprit` names the pass or the tactic."""

    cause: Literal["import", "pass", "tactic", "precision", "lowering", "unknown"]
    culprit: str
    nodes: list[str]
    """The first of the model's nodes that goes wrong, and then those that were joined with it."""
    explanation: str


class Verification:
    """True if every tensor is within `max_error`. Printing it gives the text of `tenon verify`."""

    def __init__(self, native: _native.Verification) -> None:
        self._text = native.text()
        data = json.loads(native.json())
        self.max_error: float = data["max_error"]
        self.made_up_inputs: list[str] = data["made_up_inputs"]
        # JSON has no infinity.
        self.tensors: list[TensorCheck] = [
            TensorCheck(**check | {"error": math.inf} if check["error"] is None else check)
            for check in data["tensors"]
        ]
        self.fault: Fault | None = data["fault"] and Fault(**data["fault"])

    def __bool__(self) -> bool:
        return self.fault is None

    def __str__(self) -> str:
        return self._text


def _prepare(
    model: object,
    inputs: dict[str, Any],
    *,
    max_error: float | None = None,
    samples: Samples | None = None,
    calibration: Calibration | None = None,
    device: str = "auto",
    precision: str = "fp32",
    shapes: Shapes = (),
    outputs: str | Sequence[str] = (),
    tune: float = 30,
    threads: int = 0,
    cache: StrPath | None = None,
) -> tuple[_native.Model, _native.BuildOptions]:
    runtime = _native.RuntimeOptions(device, threads, cache)
    ranges = list(ranges_of(shapes))
    sample, more_samples = split_samples(samples)
    check = precision_options(
        precision, max_error, [sample] if sample else more_samples, calibration
    )
    options = _native.BuildOptions(runtime, check, tune, inputs, ranges, names_of(outputs), "")
    ranks = {name: len(lowest) for name, lowest, _ in ranges}
    return _model_of(model, inputs, ranks)._native, options


def _refuse(options: Mapping[str, Any]) -> None:
    if options:
        raise TypeError(f"`{next(iter(options))}` applies to a model, not to an engine")


def inspect(model: object, inputs: Mapping[str, Any] | None = None, **options: Any) -> Inspection:
    """Describes a model, also one that cannot be built, or an engine, whose kernels it times.

    Args:
        model: An `Engine`, or what `build` takes other than a `Network`.
        inputs: Example inputs by name, which give shapes.
        options: For a model, `shapes` and `outputs` as `build` takes them.
    """
    inputs = by_name("inputs", inputs)
    if isinstance(model, Engine):
        _refuse(options)
        return Inspection(_native.inspect_engine(model._native, inputs))
    return Inspection(_native.inspect_model(*_prepare(model, inputs, **options)))


def verify(
    model: object,
    inputs: Mapping[str, Any] | None = None,
    *,
    expected: Mapping[str, Any] | None = None,
    max_error: float | None = None,
    **options: Any,
) -> Verification:
    """Checks the answers of the plan that would ship, and finds where a wrong one begins.

    Args:
        model: An `Engine`, or what `build` takes other than a `Network`.
        inputs: Arrays on the host, by name. Those that are not given are made up.
        expected: What the source framework gives for any of a model's tensors, or of an engine's
            outputs. The reference evaluator stands in for the outputs that are not here.
        max_error: The relative error that each may have: by default the precision's budget, or 1e-4
            in FP32. For a model it is also the budget of the build.
        options: For a model, those of `build`, but for `architecture`.
    """
    inputs = by_name("inputs", inputs)
    checks = _native.VerifyOptions(inputs, by_name("expected", expected), max_error)
    if isinstance(model, Engine):
        _refuse(options)
        return Verification(_native.verify_engine(model._native, checks))
    prepared = _prepare(model, inputs, max_error=max_error, **options)
    return Verification(_native.verify_model(*prepared, checks))
