"""TensorRT's calls for parsing UFF, building an engine and running it with an implicit batch.

As in TensorRT, a call that fails tells the logger why, and returns None or False.
"""

import contextlib
import enum
import logging
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

import tenon
from tenon import _native
from tenon._engine import StrPath
from tenon.compat import _pycuda
from tenon.compat._calibration import IInt8Calibrator, read_samples

__version__ = "7.2.3"


class DataType(enum.Enum):
    """Each value is numpy's name. TensorRT lacked those after BOOL."""

    FLOAT = "float32"
    HALF = "float16"
    INT8 = "int8"
    INT32 = "int32"
    BOOL = "bool"
    UINT8 = "uint8"
    INT16 = "int16"
    INT64 = "int64"
    DOUBLE = "float64"

    @property
    def itemsize(self) -> int:
        return np.dtype(self.value).itemsize


float32, float16, int8, int32 = DataType.FLOAT, DataType.HALF, DataType.INT8, DataType.INT32
UffInputOrder = enum.IntEnum("UffInputOrder", "NCHW NHWC NC", start=0)
BuilderFlag = enum.IntEnum("BuilderFlag", "FP16 INT8 DEBUG GPU_FALLBACK STRICT_TYPES", start=0)
NetworkDefinitionCreationFlag = enum.IntEnum(
    "NetworkDefinitionCreationFlag", "EXPLICIT_BATCH EXPLICIT_PRECISION", start=0
)
FieldType = enum.IntEnum(
    "FieldType", {"FLOAT": 0, "INT32": 1, "CHAR": 2, "DIMS": 4, "DATATYPE": 5, "UNKNOWN": 6}
)
Dims = tuple[int, ...]
volume = math.prod


IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8Calibrator
IInt8MinMaxCalibrator = IInt8LegacyCalibrator = IInt8Calibrator


def nptype(dtype: DataType) -> type:
    return np.dtype(dtype.value).type


class _Resource:
    """Scripts open each object in a `with`. Here it lives for as long as it is used."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class ILogger(_Resource):
    class Severity(enum.IntEnum):
        INTERNAL_ERROR = 0
        ERROR = 1
        WARNING = 2
        INFO = 3
        VERBOSE = 4

    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity
    min_severity = Severity.VERBOSE

    def log(self, severity: Severity, message: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    def __init__(self, min_severity: ILogger.Severity = ILogger.Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: ILogger.Severity, message: str) -> None:
        if severity <= self.min_severity:
            print(f"[Tenon] {ILogger.Severity(severity).name}: {message}", file=sys.stderr)


class _Forwarder(logging.Handler):
    def __init__(self, logger: ILogger) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.log(ILogger.Severity(5 - record.levelno // 10), record.getMessage())


@contextlib.contextmanager
def _reporting_to(logger: ILogger) -> Iterator[None]:
    """Sends Tenon's messages to the script's logger. An error goes there, not to the caller."""
    own = logging.getLogger("tenon")
    level, propagates, handler = own.level, own.propagate, _Forwarder(logger)
    own.setLevel(10 * (5 - logger.min_severity))
    own.propagate = False
    own.addHandler(handler)
    try:
        yield
    except tenon.Error as failure:
        logger.log(ILogger.Severity.ERROR, str(failure))
    finally:
        own.removeHandler(handler)
        own.setLevel(level)
        own.propagate = propagates


def init_libnvinfer_plugins(logger: ILogger, namespace: str) -> bool:
    """The stock plugins are built in."""
    return True


@dataclass(frozen=True)
class ITensor:
    name: str
    dtype: DataType
    shape: tuple[int, ...]
    """For one example."""


def _tensor_of(info: tenon.TensorInfo, batch: int, is_output: bool) -> ITensor:
    """`info` has the shape for `batch` examples."""
    first, *rest = info.shape or (1,)
    share = first // batch if first % batch == 0 else first
    shape = (*rest,) if share == 1 else (share, *rest)
    padding = (1,) * (3 - len(shape)) if is_output else ()
    name = re.sub(r":(\d+)$", r"_\1", info.name.removesuffix(":0"))
    return ITensor(name, DataType(info.dtype), shape + padding)


# Each input's extents, and whether they are H, W and C.
_Registered = dict[str, tuple[tuple[int, ...], bool]]


def _with_implicit_batch(model: tenon.Model, inputs: _Registered, max_batch: int) -> tenon.Model:
    edited = model.copy()
    edited._native.register_uff_inputs([(name, *how) for name, how in inputs.items()], max_batch)
    return edited


def _narrow_output(model: tenon.Model, name: str) -> None:
    """TensorRT had no int64, so scripts allocate four bytes for each result of an ArgMax."""
    outputs, wide = model.outputs, f"{name}/int64"
    model.rename(name, wide)
    model.add(tenon.Node(name, "Cast", [wide], {"DstT": np.int32}))
    model.outputs = outputs


class INetworkDefinition(_Resource):
    has_implicit_batch_dimension = True

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self._model = tenon.Model()
        self._registered: _Registered = {}
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]


class UffParser(_Resource):
    uff_required_version_major = 0
    uff_required_version_minor = 6
    uff_required_version_patch = 9
    plugin_namespace = ""

    def __init__(self) -> None:
        self._inputs: _Registered = {}
        self._outputs: list[str] = []

    def register_input(
        self, name: str, shape: Sequence[int], order: int = UffInputOrder.NCHW
    ) -> bool:
        self._inputs[name] = tuple(map(int, shape)), order == UffInputOrder.NHWC
        return True

    def register_output(self, name: str) -> bool:
        self._outputs.append(name)
        return True

    def parse(
        self, file: StrPath, network: INetworkDefinition, weights_type: DataType = float32
    ) -> bool:
        with _reporting_to(network._logger):
            self._fill(network, tenon.Model.load(file))
            return True
        return False

    def parse_buffer(
        self, buffer: bytes, network: INetworkDefinition, weights_type: DataType = float32
    ) -> bool:
        with _reporting_to(network._logger):
            self._fill(network, tenon.Model.parse(bytes(buffer)))
            return True
        return False

    def _outputs_of(self, model: tenon.Model) -> list[str]:
        marks = {f"MarkOutput_{number}": name for number, name in enumerate(model.outputs)}
        named = [name if name in model else marks.get(name, name) for name in self._outputs]
        return list(dict.fromkeys(named)) or model.outputs

    def _fill(self, network: INetworkDefinition, model: tenon.Model) -> None:
        model.outputs = self._outputs_of(model)
        shapes = {name: (1, *shape) for name, (shape, _) in self._inputs.items()}
        inputs, outputs = _with_implicit_batch(model, self._inputs, 1).infer(shapes=shapes)
        if missing := [one.name for one in inputs if one.name not in shapes]:
            raise tenon.ModelError(f"the inputs {missing} are not registered")
        names = [one.name for one in outputs]
        for number, (name, dtype, shape) in enumerate(outputs):
            if dtype == "int64" and name in model and f"{name}:1" not in names:
                _narrow_output(model, name)
                outputs[number] = tenon.TensorInfo(name, "int32", shape)

        def for_one(info: tenon.TensorInfo, is_output: bool) -> ITensor:
            shape = (max(info.shape[0], 1), *info.shape[1:]) if info.shape else ()
            return _tensor_of(info._replace(shape=shape), 1, is_output)

        network._model, network._registered = model, dict(self._inputs)
        network._inputs = [for_one(one, False) for one in inputs]
        network._outputs = [for_one(one, True) for one in outputs]


class IExecutionContext(_Resource):
    def __init__(self, engine: "ICudaEngine") -> None:
        self.engine = engine

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        return self.execute_async(batch_size, bindings, None)

    def execute_async(
        self,
        batch_size: int = 1,
        bindings: Sequence[Any] = (),
        stream_handle: int | None = None,
        input_consumed: object = None,
    ) -> bool:
        try:
            self.engine._run(batch_size, bindings, stream_handle)
        except (tenon.Error, ValueError) as failure:
            self.engine._logger.log(ILogger.Severity.ERROR, str(failure))
            return False
        return True


class ICudaEngine(_Resource):
    """The bindings are the inputs, and then the outputs."""

    has_implicit_batch_dimension = True

    def __init__(self, engine: tenon.Engine, logger: ILogger) -> None:
        self._engine = engine
        self._logger = logger
        self._inputs = engine.inputs
        self._outputs = engine.outputs
        largest = engine.plans[0]
        self.max_batch_size = largest.inputs[0].shape[0]
        if any(-1 in output.shape[1:] for output in self._outputs):
            raise tenon.ModelError("an output's size is not that of a batch of like examples")
        planned = largest.inputs + largest.outputs[: len(self._outputs)]
        self._bindings = [
            _tensor_of(info, self.max_batch_size, number >= len(self._inputs))
            for number, info in enumerate(planned)
        ]
        self.num_bindings = len(self._bindings)

    def __len__(self) -> int:
        return self.num_bindings

    def __getitem__(self, key: int | str) -> Any:
        return self.get_binding_index(key) if isinstance(key, str) else self._bindings[key].name

    def __iter__(self) -> Iterator[str]:
        return (binding.name for binding in self._bindings)

    def _number_of(self, key: int | str) -> int:
        return list(self).index(key) if isinstance(key, str) else key

    def get_binding_index(self, name: str) -> int:
        return self._number_of(name) if name in list(self) else -1

    def get_binding_name(self, index: int) -> str:
        return self._bindings[index].name

    def get_binding_shape(self, key: int | str) -> tuple[int, ...]:
        return self._bindings[self._number_of(key)].shape

    def get_binding_dtype(self, key: int | str) -> DataType:
        return self._bindings[self._number_of(key)].dtype

    def binding_is_input(self, key: int | str) -> bool:
        return self._number_of(key) < len(self._inputs)

    def serialize(self) -> bytes:
        return self._engine.dumps()

    def create_execution_context(self) -> IExecutionContext:
        return IExecutionContext(self)

    def _run(self, batch: int, addresses: Sequence[Any], stream: int | None) -> None:
        if not 1 <= batch <= self.max_batch_size:
            raise tenon.InputError(f"the batch {batch} is not from 1 to {self.max_batch_size}")
        if len(addresses) != self.num_bindings:
            raise tenon.InputError(f"there are {self.num_bindings} bindings, not {len(addresses)}")
        buffers = [
            (int(address), info.dtype, _shape_at(info, binding, batch))
            for info, binding, address in zip(
                self._inputs + self._outputs, self._bindings, addresses, strict=True
            )
        ]
        if driver := _pycuda.driver_out_of_reach(self._engine.device):
            self._run_on_copies(driver, buffers)
        else:
            self._run_on([self._array_at(*buffer) for buffer in buffers], stream)

    def _array_at(self, address: int, dtype: str, shape: Sequence[int]) -> Any:
        size = volume(shape) * np.dtype(dtype).itemsize
        device = self._engine.device
        is_on_host = _pycuda.memory_at(address, size) is not None or device == "cpu"
        gpu = None if is_on_host else int(device.removeprefix("cuda:"))
        return _native.array_at(address, dtype, shape, gpu)

    def _run_on_copies(
        self, driver: ModuleType, buffers: Sequence[tuple[int, str, Sequence[int]]]
    ) -> None:
        """Goes through the host's memory, and waits for the script's streams on either side."""
        copies = [(address, np.empty(shape, dtype)) for address, dtype, shape in buffers]
        driver.Context.synchronize()
        for address, array in copies[: len(self._inputs)]:
            driver.memcpy_dtoh(array, address)
        self._run_on([array for _, array in copies], None)
        for address, array in copies[len(self._inputs) :]:
            driver.memcpy_htod(address, array)
        driver.Context.synchronize()

    def _run_on(self, arrays: Sequence[Any], stream: int | None) -> None:
        names = [info.name for info in self._inputs + self._outputs]
        named = list(zip(names, arrays, strict=True))
        inputs, outputs = dict(named[: len(self._inputs)]), dict(named[len(self._inputs) :])
        for name, result in self._engine.run(inputs, out=outputs, stream=stream).items():
            if result is not outputs[name]:
                raise tenon.InputError(f"the size of '{name}' depends on the data")


def _shape_at(info: tenon.TensorInfo, binding: ITensor, batch: int) -> tuple[int, ...]:
    """The model's own shape for a batch, whose first extent takes up the examples if it is open."""
    if info.shape[:1] != (-1,):
        return info.shape
    return batch * volume(binding.shape) // max(volume(info.shape[1:]), 1), *info.shape[1:]


class IBuilderConfig(_Resource):
    def __init__(self) -> None:
        self.flags = 0
        self.max_workspace_size = 0
        self.int8_calibrator: IInt8Calibrator | None = None

    def set_flag(self, flag: int) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: int) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: int) -> bool:
        return bool(self.flags >> flag & 1)


class Builder(_Resource):
    platform_has_fast_fp16 = True
    platform_has_fast_int8 = True

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        self.max_batch_size = 1
        self.max_workspace_size = 0
        self.fp16_mode = False
        self.int8_mode = False
        self.int8_calibrator: IInt8Calibrator | None = None

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        if flags != 0:
            raise NotImplementedError("for an explicit batch, give the model to tenon.build")
        return INetworkDefinition(self._logger)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        permits_bytes = self.int8_mode or config.get_flag(BuilderFlag.INT8)
        permits_half = self.fp16_mode or config.get_flag(BuilderFlag.FP16)
        calibrator = (config.int8_calibrator or self.int8_calibrator) if permits_bytes else None
        with _reporting_to(self._logger):
            if not network._inputs:
                raise tenon.ModelError("the network is empty: no model has been parsed into it")
            batches = (1, self.max_batch_size)
            examples = {one.name: (one.shape, one.dtype.value) for one in network._inputs}
            cache = bytes(calibrator.read_calibration_cache() or b"") if calibrator else b""
            engine = tenon.build(
                _with_implicit_batch(network._model, network._registered, self.max_batch_size),
                shapes={one.name: (batches, *one.shape) for one in network._inputs},
                precision="int8" if permits_bytes else "fp16" if permits_half else "fp32",
                samples=read_samples(calibrator, examples) if calibrator and not cache else None,
                calibration=cache or None,
            )
            report = engine.precision_report
            if calibrator and not cache and report.calibration_cache:
                calibrator.write_calibration_cache(report.calibration_cache)
            if report.text:
                self._logger.log(ILogger.Severity.INFO, report.text)
            return ICudaEngine(engine, self._logger)
        return None

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        return self.build_engine(network, IBuilderConfig())

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> bytes | None:
        engine = self.build_engine(network, config)
        return None if engine is None else engine.serialize()


class Runtime(_Resource):
    def __init__(self, logger: ILogger) -> None:
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine: bytes) -> ICudaEngine | None:
        with _reporting_to(self._logger):
            return ICudaEngine(tenon.loads(bytes(serialized_engine)), self._logger)
        return None
