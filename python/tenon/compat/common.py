"""The helpers of TensorRT's samples."""

import importlib
from dataclasses import dataclass
from typing import Any

from tenon.compat import _provide, tensorrt

_provide("pycuda")
cuda = importlib.import_module("pycuda.driver")


def GiB(count: float) -> int:  # noqa: N802
    return int(count * 2**30)


@dataclass
class HostDeviceMem:
    """A flat array, and as many bytes on the device."""

    host: Any
    device: Any


def allocate_buffers(
    engine: tensorrt.ICudaEngine,
) -> tuple[list[HostDeviceMem], list[HostDeviceMem], list[int], Any]:
    """Returns the inputs, the outputs, the bindings and a stream, for the largest batch."""
    buffers = {}
    for name in engine:
        count = engine.max_batch_size * tensorrt.volume(engine.get_binding_shape(name))
        host = cuda.pagelocked_empty(count, tensorrt.nptype(engine.get_binding_dtype(name)))
        buffers[name] = HostDeviceMem(host, cuda.mem_alloc(host.nbytes))
    inputs = [buffers[name] for name in engine if engine.binding_is_input(name)]
    outputs = [buffers[name] for name in engine if not engine.binding_is_input(name)]
    return inputs, outputs, [int(buffer.device) for buffer in buffers.values()], cuda.Stream()


def do_inference(
    context: tensorrt.IExecutionContext,
    bindings: list[int],
    inputs: list[HostDeviceMem],
    outputs: list[HostDeviceMem],
    stream: Any,
    batch_size: int = 1,
) -> list[Any]:
    """Returns the outputs' flat arrays, which the next call overwrites."""
    for buffer in inputs:
        cuda.memcpy_htod_async(buffer.device, buffer.host, stream)
    if not context.execute_async(batch_size, bindings, stream.handle):
        raise RuntimeError("the engine could not run, and has told its logger why")
    for buffer in outputs:
        cuda.memcpy_dtoh_async(buffer.host, buffer.device, stream)
    stream.synchronize()
    return [buffer.host for buffer in outputs]
