"""Engines: what they say of themselves, and how they run."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tenon import _native
from tenon._options import Shape, by_name
from tenon._scratch import scratch_folder

StrPath: TypeAlias = str | PathLike[str]


class TensorInfo(NamedTuple):
    """An input or an output, with the model author's axis order. Unknown extents are -1."""

    name: str
    dtype: str
    """numpy's name for it, or "bfloat16"."""
    shape: Shape


class ShapeRange(NamedTuple):
    """All shapes from `lowest` to `highest`, extent by extent."""

    lowest: Shape
    highest: Shape


class KernelInfo(NamedTuple):
    """One step of a plan. `sources` are the model's nodes that were fused into it."""

    description: str
    tactic: str
    sources: list[str]
    stage: int
    operations: float
    bytes: float
    precision: str


class WidenedLayer(NamedTuple):
    """A layer that does not run in the precision that was asked for."""

    node: str
    precision: str
    reason: str


class PrecisionReport(NamedTuple):
    """How an engine compared with FP32 when it was built. Printing it gives `text`."""

    max_error: float
    samples: int
    made_up_inputs: list[str]
    errors: dict[str, float]
    """Each output's relative error, on its worst sample."""
    int8_layers: int
    widened: list[WidenedLayer]
    calibration_cache: bytes
    """INT8's ranges, which `build` takes as `calibration`."""
    text: str

    def __str__(self) -> str:
        return self.text


class PlanInfo(NamedTuple):
    """How an engine runs at one set of input shapes, and perhaps at smaller ones."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    kernels: list[KernelInfo]
    activation_bytes: int
    serves_smaller: bool


class Timing(NamedTuple):
    """Runs with their inputs on the device, but for `host_to_host_us`."""

    median_us: float
    p99_us: float
    min_us: float
    host_to_host_us: float
    runs: int


def _infos(tensors: list[tuple[str, str, Shape]]) -> list[TensorInfo]:
    return [TensorInfo(*tensor) for tensor in tensors]


class Engine:
    """An optimised graph, its weights and its plans. `build` and `load` make one.

    Any number of threads may run it at once. It pickles as the content of its file, and comes back
    with the default options of `load`.
    """

    def __init__(self, native: _native.Engine) -> None:
        self._native = native

    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        *,
        out: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> dict[str, Any]:
        """Returns the outputs by name, as arrays of the inputs' library and on their device.

        Args:
            inputs: Arrays by name, or the one array of an engine with one input. They are numpy's
                or any DLPack tensors, and dense ones of the right type are not copied.
            out: Arrays to write some or all of the outputs into.
            stream: The handle of the CUDA stream to run on, for GPU arrays other than PyTorch's,
                which run on PyTorch's current stream.

        With PyTorch's GPU tensors, or with `stream` and all outputs in `out`, the run is queued and
        the call returns at once. Otherwise it returns when the outputs are ready.

        Raises:
            InputError: An array's name, type, shape or device does not suit the engine.
        """
        if type(inputs) is not dict and isinstance(inputs, Mapping):
            inputs = dict(inputs)
        return self._native.run(inputs, None if out is None else by_name("out", out), stream)

    def benchmark(self, inputs: Mapping[str, Any] | None = None, seconds: float = 1) -> Timing:
        """Times runs for about `seconds`. Inputs that are not given are made up."""
        return Timing(*self._native.benchmark(by_name("inputs", inputs), seconds))

    def save(self, path: StrPath) -> None:
        """Replaces `path` only once the new file is whole."""
        self._native.save(path)

    def dumps(self) -> bytes:
        """The content of the engine's file, which `loads` reads."""
        with scratch_folder() as folder:
            path = Path(folder, "engine")
            self.save(path)
            return path.read_bytes()

    @property
    def inputs(self) -> list[TensorInfo]:
        """What `run` takes."""
        return _infos(self._native.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        """What `run` returns, in that order."""
        return _infos(self._native.outputs())

    @property
    def precision_report(self) -> PrecisionReport:
        """What the check of a reduced precision found. It is empty in FP32."""
        report = PrecisionReport(*self._native.precision_report())
        return report._replace(widened=[WidenedLayer(*layer) for layer in report.widened])

    @property
    def ranges(self) -> dict[str, ShapeRange]:
        """The inputs that were given a range of shapes."""
        return {name: ShapeRange(*ends) for name, *ends in self._native.ranges()}

    @property
    def plans(self) -> list[PlanInfo]:
        """The plans that it has. A run at shapes that none of them serves adds one."""
        return [
            PlanInfo(
                _infos(inputs),
                _infos(outputs),
                [KernelInfo(*one) for one in kernels],
                size,
                is_rung,
            )
            for inputs, outputs, kernels, size, is_rung in self._native.plans()
        ]

    @property
    def precision(self) -> str:
        """As it was given to `build`."""
        return self._native.precision()

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._native.device()

    @property
    def device_name(self) -> str:
        """The hardware that it runs on, for people."""
        return self._native.device_name()

    def __reduce__(self) -> tuple[Callable[[bytes], "Engine"], tuple[bytes]]:
        return loads, (self.dumps(),)

    def __repr__(self) -> str:
        def listed(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{name}: {dtype}{list(shape)}" for name, dtype, shape in tensors)

        return (
            f"<tenon.Engine ({listed(self.inputs)}) -> ({listed(self.outputs)}) on {self.device}>"
        )


def load(
    path: StrPath,
    *,
    device: str = "auto",
    threads: int = 0,
    cache: StrPath | None = None,
    max_memory: int | None = None,
) -> Engine:
    """Reads a saved engine. It holds executable code, so load only what you trust.

    The options are those of `build`. On another device or release, it is planned again.

    Raises:
        EngineFileError: The file cannot be read, is damaged, or is no engine.
    """
    return Engine(_native.load(path, _native.RuntimeOptions(device, threads, cache, max_memory)))


def loads(
    content: bytes,
    *,
    device: str = "auto",
    threads: int = 0,
    cache: StrPath | None = None,
    max_memory: int | None = None,
) -> Engine:
    """`load`, for the content of a file."""
    # The engine maps its file, which therefore lives on without a name.
    with scratch_folder() as folder:
        path = Path(folder, "engine")
        path.write_bytes(content)
        return load(path, device=device, threads=threads, cache=cache, max_memory=max_memory)
