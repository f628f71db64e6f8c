"""TensorRT's INT8 calibrators, as samples or a cache for a build."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tenon
from tenon.compat import _pycuda


class IInt8Calibrator:
    """Scripts derive from it. Whichever algorithm they name, a range is that of the samples."""

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: Sequence[str]) -> Sequence[Any] | None:
        """The device address of a batch of each input, or None after the last."""
        del names
        return None

    def read_calibration_cache(self) -> bytes | None:
        return None

    def write_calibration_cache(self, cache: bytes) -> None:
        del cache


def _fetch(address: Any, batch: NDArray[Any]) -> NDArray[Any]:
    memory = _pycuda.memory_at(address, batch.nbytes)
    if memory is not None:
        batch[...] = memory.view(batch.dtype).reshape(batch.shape)
    elif ctypes.CDLL("libcuda.so.1").cuMemcpyDtoH_v2(
        ctypes.c_void_p(batch.ctypes.data),
        ctypes.c_uint64(int(address)),
        ctypes.c_size_t(batch.nbytes),
    ):
        raise tenon.InputError("the calibrator's batch cannot be read from the GPU")
    return batch


def read_samples(
    calibrator: IInt8Calibrator, examples: Mapping[str, tuple[Sequence[int], str]]
) -> list[dict[str, NDArray[Any]]]:
    """`examples` has each input's shape and type. A sample is one, which suits any engine."""
    samples = []
    size = calibrator.get_batch_size()
    while addresses := calibrator.get_batch(list(examples)):
        batches = {
            name: _fetch(address, np.empty((size, 1, *shape), dtype))
            for address, (name, (shape, dtype)) in zip(addresses, examples.items(), strict=True)
        }
        samples += [{name: batch[at] for name, batch in batches.items()} for at in range(size)]
    return samples
