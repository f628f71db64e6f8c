"""The calls that TensorRT's scripts make to `pycuda.driver`, for machines without it.

Its device memory is the host's, and every call is finished when it returns.
"""

import functools
import importlib
import logging
import sys
import time
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

_allocations: WeakValueDictionary[int, "DeviceAllocation"] = WeakValueDictionary()


class DeviceAllocation:
    def __init__(self, size: int) -> None:
        self.memory = np.zeros(size, np.uint8)
        _allocations[int(self)] = self

    def __int__(self) -> int:
        return int(self.memory.ctypes.data)

    __index__ = __int__

    def free(self) -> None:
        """The memory goes with this object."""


def memory_at(address: Any, size: int) -> NDArray[np.uint8] | None:
    """`size` bytes within one of this module's allocations, or None if the address is in none."""
    for start, allocation in list(_allocations.items()):
        offset = int(address) - start
        if 0 <= offset < max(len(allocation.memory), 1):
            room = len(allocation.memory) - offset
            if size > room:
                raise ValueError(f"{size} bytes do not fit the buffer's {room}")
            return allocation.memory[offset : offset + size]
    return None


def _device_bytes(address: Any, size: int) -> NDArray[np.uint8]:
    memory = memory_at(address, size)
    if memory is None:
        raise ValueError("the address is not from mem_alloc, or its allocation is gone")
    return memory


def _host_bytes(array: Any) -> NDArray[np.uint8]:
    # As in PyCUDA, the bytes go in the order in which they lie.
    dense = array.T if isinstance(array, np.ndarray) and array.flags.fnc else array
    return np.frombuffer(dense, np.uint8)


def mem_alloc(size: int) -> DeviceAllocation:
    return DeviceAllocation(size)


def memcpy_htod(target: Any, source: Any, stream: object = None) -> None:
    content = _host_bytes(source)
    _device_bytes(target, len(content))[:] = content


def memcpy_dtoh(target: Any, source: Any, stream: object = None) -> None:
    content = _host_bytes(target)
    content[:] = _device_bytes(source, len(content))


def memcpy_dtod(target: Any, source: Any, size: int, stream: object = None) -> None:
    _device_bytes(target, size)[:] = _device_bytes(source, size)


memcpy_htod_async = memcpy_htod
memcpy_dtoh_async = memcpy_dtoh
memcpy_dtod_async = memcpy_dtod
pagelocked_empty = pagelocked_zeros = np.zeros
pagelocked_empty_like = pagelocked_zeros_like = np.zeros_like


def _nothing(*_: object) -> None:
    """There is no context to enter, and nothing to wait for."""


init = _nothing


class Stream:
    handle = 0
    synchronize = _nothing


class Event:
    synchronize = _nothing

    def record(self, stream: object = None) -> "Event":
        self._milliseconds = 1000 * time.perf_counter()
        return self

    def time_since(self, earlier: "Event") -> float:
        return self._milliseconds - earlier._milliseconds

    def time_till(self, later: "Event") -> float:
        return later.time_since(self)


class Context:
    push = pop = detach = synchronize = staticmethod(_nothing)


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def make_context(self) -> Context:
        return Context()

    retain_primary_context = make_context


@functools.cache
def _primary_context(driver: ModuleType, device: str) -> object:
    return driver.Device(int(device.removeprefix("cuda:"))).retain_primary_context()


def driver_out_of_reach(device: str) -> ModuleType | None:
    """PyCUDA's own driver module, if an engine on `device` cannot use the script's buffers.

    It can use only those of its own GPU's primary context, and the same holds for streams.
    """
    driver = sys.modules.get("pycuda.driver")
    if driver is None or driver is sys.modules[__name__]:
        return None
    context = driver.Context.get_current()
    if context is None or (device != "cpu" and context == _primary_context(driver, device)):
        return None
    return driver


def install() -> None:
    """Makes `pycuda.driver` and `pycuda.autoinit` importable: PyCUDA's own if they work."""
    try:
        importlib.import_module("pycuda.driver").init()
        # Tenon works in the primary context, so a script's streams had best be there too.
        sys.modules["pycuda.autoinit"] = importlib.import_module("pycuda.autoprimaryctx")
        vars(sys.modules["pycuda"])["autoinit"] = sys.modules["pycuda.autoinit"]
    except Exception as failure:  # PyCUDA's classes of error are in the module that may be missing.
        if "pycuda" in sys.modules:
            logging.getLogger("tenon").warning("PyCUDA fails, so a stand-in serves: %s", failure)
        package, autoinit = ModuleType("pycuda"), ModuleType("pycuda.autoinit")
        vars(autoinit).update(device=Device(0), context=Context())
        vars(package).update(driver=sys.modules[__name__], autoinit=autoinit, __path__=[])
        sys.modules["pycuda"] = package
        sys.modules["pycuda.driver"] = package.driver
        sys.modules["pycuda.autoinit"] = autoinit
