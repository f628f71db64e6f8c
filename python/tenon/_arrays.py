"""What the extension asks for when an array is not simply numpy's or PyTorch's, or is not dense."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

# DLPack's codes for CUDA's plain and managed memory, and its name for CUDA's default stream.
_GPU_DEVICES = (2, 13)
_DEFAULT_STREAM = 1


def _has_dlpack(array: object) -> bool:
    # TensorFlow's export refuses to be ordered on a stream, so numpy reads its tensors instead.
    return hasattr(array, "__dlpack__") and not type(array).__module__.startswith("tensorflow.")


def _is_on_gpu(array: Any) -> bool:
    return _has_dlpack(array) and array.__dlpack_device__()[0] in _GPU_DEVICES


def _is_torch(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def torch_of(array: object) -> ModuleType | None:
    """PyTorch, if this is its tensor."""
    return sys.modules["torch"] if _is_torch(array) else None


def hand_over(array: Any, stream: int) -> object | None:
    """What DLPack reads for `array`. Its library makes `stream` wait until the array is ready."""
    if _is_torch(array):
        array = array.detach()
    if _is_on_gpu(array):
        capsule: object = array.__dlpack__(stream=stream or _DEFAULT_STREAM)
        return capsule
    return array if _has_dlpack(array) else None


def dense_copy(array: Any) -> object:
    """None if it is no array."""
    if _is_torch(array):
        return array.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
    if _is_on_gpu(array):
        return array.copy()
    try:
        array = np.asarray(array)
    except ValueError:
        return None
    # numpy cannot hand over the bfloat16 of ml_dtypes, and float32 holds all its values.
    dtype = np.float32 if array.dtype.name == "bfloat16" else array.dtype.newbyteorder("=")
    return array.astype(dtype, order="C")


def on_host(array: Any) -> object:
    if not _is_on_gpu(array):
        return array
    return array.detach().cpu() if _is_torch(array) else np.from_dlpack(array, device="cpu")


def adopter_of(array: Any) -> Callable[[object], object] | None:
    """The `from_dlpack` of the library that `array` belongs to, unless that is numpy."""
    if isinstance(array, np.ndarray | np.generic):
        return None
    if hasattr(array, "__array_namespace__"):
        libraries = [array.__array_namespace__()]
    else:
        libraries = [sys.modules.get(kind.__module__.split(".")[0]) for kind in type(array).__mro__]
    return next((one.from_dlpack for one in libraries if hasattr(one, "from_dlpack")), None)
