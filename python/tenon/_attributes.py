"""The values of a node's attributes, and the form in which they cross to the extension."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from tenon import _native

# The kind, whether it is a list, and the values.
Parts: TypeAlias = tuple[str, bool, Sequence[Any]]


class DataType(str):
    """An attribute that is an element type, by numpy's name for it, or "bfloat16"."""

    __slots__ = ()


@dataclass(frozen=True)
class DeclaredShape:
    """An attribute that is a shape. An unknown extent is -1, and an unknown rank is None."""

    extents: Sequence[int] | None


def dtype_name(dtype: Any) -> str:
    """Takes a name, or numpy's or TensorFlow's object for a type."""
    if isinstance(dtype, str):
        return str(dtype)
    return str(dtype.name if hasattr(dtype, "as_numpy_dtype") else np.dtype(dtype).name)


def _text(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def decode(parts: Parts) -> Any:
    kind, is_list, values = parts
    readers: dict[str, Any] = {
        "string": _text,
        "type": DataType,
        "shape": lambda extents: DeclaredShape(None if extents is None else tuple(extents)),
    }
    decoded = list(map(readers[kind], values) if kind in readers else values)
    return decoded if is_list else decoded[0]


def _encode_one(value: Any) -> tuple[str, Any]:
    match value:
        case bool() | np.bool_():
            return "bool", bool(value)
        case Integral():
            return "int", int(value)
        case Real():
            return "float", float(value)
        case DataType() | np.dtype() | type():
            return "type", dtype_name(value)
        case str():
            return "string", value.encode()
        case bytes():
            return "string", value
        case DeclaredShape():
            return "shape", value.extents
        case _native.Opaque():
            return "opaque", value
    if hasattr(value, "as_numpy_dtype"):
        return "type", dtype_name(value)
    if hasattr(value, "__dlpack__"):
        return "tensor", value
    raise TypeError(f"a {type(value).__name__} cannot be an attribute")


def encode(value: Any) -> Parts:
    is_list = isinstance(value, list | tuple)
    encoded = [_encode_one(one) for one in (value if is_list else [value])]
    kinds = {kind for kind, _ in encoded} or {"int"}
    if kinds == {"int", "float"}:
        kinds = {"float"}
    if len(kinds) > 1:
        raise TypeError(f"an attribute's list cannot mix {' and '.join(sorted(kinds))}")
    return kinds.pop(), is_list, [one for _, one in encoded]
