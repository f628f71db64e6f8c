"""Runs on the emulator, whose GPU memory is the host's. So numpy can pose as a GPU's library."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest
from conftest import engine_of, node, placeholder

import tenon

X = np.arange(12, dtype=np.float32).reshape(3, 4)


class OnGpu:
    def __init__(self, host):
        self.host = host
        self.streams = []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        host = self.host
        return tenon._native.array_at(host.ctypes.data, host.dtype.name, host.shape, 0).__dlpack__()


def main():
    engine = engine_of(
        placeholder("a"), placeholder("b"), node("y", "Sub", "a", "b"), device="cuda"
    )
    assert engine.device == "cuda:0"
    aligned = OnGpu(3 * X)
    shifted = OnGpu(np.concatenate([[0], X.ravel()], dtype=np.float32)[1:].reshape(3, 4))
    for other in OnGpu(X), shifted, X.astype(np.float64):
        target = OnGpu(np.zeros_like(X))
        assert engine.run({"a": aligned, "b": other}, out={"y": target}, stream=7)["y"] is target
        np.testing.assert_array_equal(target.host, 2 * X)
    assert aligned.streams == [7, 7, 7]
    with pytest.raises(tenon.InputError, match=r"output 'y'.*aligned to 16"):
        engine.run({"a": aligned, "b": X}, out={"y": shifted})

    # An output that Tenon has allocated is a DLPack tensor, and so a valid input.
    made = engine.run({"a": aligned, "b": X})["y"]
    assert made.__dlpack_device__() == (2, 0)
    engine.run({"a": made, "b": X}, out={"y": target})
    np.testing.assert_array_equal(target.host, X)

    # A saved engine compiles nothing, so it needs the driver alone.
    child = multiprocessing.get_context("spawn").Process(target=load, args=(engine.dumps(),))
    child.start()
    child.join()
    assert child.exitcode == 0
    print("done")


def load(content):
    np.testing.assert_array_equal(tenon.loads(content, cache="").run({"a": X, "b": -X})["y"], 2 * X)
    libraries = Path("/proc/self/maps").read_text()
    assert "libcuda" in libraries
    assert "libnvrtc" not in libraries


if __name__ == "__main__":
    main()
