"""Stand-ins for the modules that scripts for TensorRT's UFF parser import.

`python -m tenon.compat SCRIPT` runs such a script as it is. A program may instead call `install`,
or import what it needs: `from tenon.compat import tensorrt as trt`.
"""

import builtins
import functools
import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

_STAND_INS = ("tensorrt", "uff", "graphsurgeon", "common", "pycuda")


def _is_users(importer: Mapping[str, Any] | None) -> bool:
    """Installed packages, such as TensorFlow's own, are written for the TensorFlow that is here."""
    names = importer or {}
    folders = (*site.getsitepackages(), site.getusersitepackages())
    is_installed = str(names.get("__file__") or "").startswith(folders)
    return bool(names) and not is_installed and not names.get("__name__", "").startswith("tenon.")


@functools.cache
def _tensorflow_1() -> ModuleType:
    version_1 = importlib.import_module("tensorflow.compat.v1")
    version_1.disable_v2_behavior()
    return version_1


@functools.cache
def _provide(name: str) -> None:
    """Puts a stand-in in place, unless the script has its own `common`, or PyCUDA works."""
    if name == "common" and importlib.util.find_spec(name) is not None:
        return
    if name == "pycuda":
        importlib.import_module("tenon.compat._pycuda").install()
        return
    sys.modules[name] = importlib.import_module(f"tenon.compat.{name}")
    if name == "uff":
        sys.modules["uff.model"] = sys.modules["uff"].model
        sys.modules["uff.model.exceptions"] = sys.modules["uff"].model.exceptions


def _import(
    plain: Callable[..., ModuleType],
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    package = name.partition(".")[0]
    if level == 0 and package in _STAND_INS and not _is_pycudas(globals):
        _provide(package)
    if level == 0 and name == "tensorflow" and _is_users(globals):
        return _tensorflow_1()
    return plain(name, globals, locals, fromlist, level)


def _is_pycudas(importer: Mapping[str, Any] | None) -> bool:
    return str((importer or {}).get("__name__")).startswith("pycuda")


@functools.cache
def install() -> None:
    """From now on `import` gives the stand-ins, and to your own files TensorFlow 1's API."""
    # Keras 3 has nothing of TensorFlow 1's layers and sessions.
    if importlib.util.find_spec("tf_keras") is not None:
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    builtins.__import__ = functools.partial(_import, builtins.__import__)
