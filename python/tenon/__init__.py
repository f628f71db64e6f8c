"""Tenon compiles a trained network into a tuned engine, and runs it on a CUDA GPU or a CPU.

engine = tenon.build("frozen.pb", precision="fp16")
engine.save("model.tenon")
outputs = tenon.load("model.tenon").run({"image": batch})
"""

import importlib
from types import ModuleType

from tenon import _native
from tenon._build import build
from tenon._engine import (
    Engine,
    KernelInfo,
    PlanInfo,
    ShapeRange,
    TensorInfo,
    Timing,
    load,
    loads,
)
from tenon._model import Model
from tenon.errors import (
    DeviceError,
    EngineFileError,
    Error,
    InputError,
    InternalError,
    ModelError,
)

__all__ = [
    "DeviceError",
    "Engine",
    "EngineFileError",
    "Error",
    "InputError",
    "InternalError",
    "KernelInfo",
    "Model",
    "ModelError",
    "PlanInfo",
    "ShapeRange",
    "TensorInfo",
    "Timing",
    "build",
    "load",
    "loads",
]
__version__ = _native.version()


def __getattr__(name: str) -> ModuleType:
    # Ray takes seconds to import, and may not be installed.
    if name == "serve":
        return importlib.import_module("tenon.serve")
    raise AttributeError(f"module 'tenon' has no attribute '{name}'")
