"""Tenon compiles a trained network into a tuned engine, and runs it on a CUDA GPU or a CPU.

engine = tenon.build("frozen.pb", precision="fp16")
engine.save("model.tenon")
outputs = tenon.load("model.tenon").run({"image": batch})
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tenon import _native, plugin
from tenon._attributes import DataType, DeclaredShape
from tenon._build import build
from tenon._engine import (
    Engine,
    KernelInfo,
    PlanInfo,
    PrecisionReport,
    ShapeRange,
    TensorInfo,
    Timing,
    WidenedLayer,
    load,
    loads,
)
from tenon._model import Interface, Model, Node
from tenon._native import Network, Operand, Window
from tenon._reports import Fault, Inspection, TensorCheck, Verification, inspect, verify
from tenon.errors import (
    DeviceError,
    EngineFileError,
    Error,
    InputError,
    InternalError,
    ModelError,
)

__all__ = [
    "DataType",
    "DeclaredShape",
    "DeviceError",
    "Engine",
    "EngineFileError",
    "Error",
    "Fault",
    "InputError",
    "Inspection",
    "Interface",
    "InternalError",
    "KernelInfo",
    "Model",
    "ModelError",
    "Network",
    "Node",
    "Operand",
    "PlanInfo",
    "PrecisionReport",
    "ShapeRange",
    "TensorCheck",
    "TensorInfo",
    "Timing",
    "Verification",
    "WidenedLayer",
    "Window",
    "build",
    "inspect",
    "load",
    "loads",
    "plugin",
    "verify",
]
__version__ = _native.version()


# A type checker that saw `__getattr__` would accept any misspelt name.
if TYPE_CHECKING:
    from tenon import serve as serve
else:

    def __getattr__(name: str) -> ModuleType:
        # Ray takes seconds to import, and may not be installed.
        if name == "serve":
            return importlib.import_module("tenon.serve")
        raise AttributeError(f"module 'tenon' has no attribute '{name}'")
