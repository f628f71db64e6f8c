"""The bodies of the Open Inference Protocol, with its extension for binary tensors."""

import json
import math
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tenon import Engine, InputError, TensorInfo

Arrays: TypeAlias = dict[str, NDArray[Any]]
_Value = TypeVar("_Value")

HEADER_LENGTH = "Inference-Header-Content-Length"

_DATATYPES = {
    "bool": "BOOL",
    **{f"int{bits}": f"INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UINT{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
}
_DTYPES = {datatype: np.dtype(name).newbyteorder("<") for name, datatype in _DATATYPES.items()}
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "a boolean",
}


@dataclass(frozen=True)
class Inference:
    inputs: Arrays
    # The outputs to send, and whether each goes as bytes.
    outputs: dict[str, bool]
    id: str | None


def _describe(tensor: TensorInfo) -> dict[str, Any]:
    # bfloat16 crosses as float32, as it does for numpy.
    datatype = _DATATYPES.get(tensor.dtype, "FP32")
    return {"name": tensor.name, "datatype": datatype, "shape": list(tensor.shape)}


def model_metadata(name: str, engine: Engine) -> dict[str, Any]:
    return {
        "name": name,
        "versions": ["1"],
        "platform": "tenon",
        "inputs": [_describe(tensor) for tensor in engine.inputs],
        "outputs": [_describe(tensor) for tensor in engine.outputs],
    }


def _field(entry: object, key: str, kind: type[_Value], default: _Value | None = None) -> _Value:
    if not isinstance(entry, dict):
        raise InputError(f"expected an object with the field '{key}'")
    value = default if entry.get(key) is None else entry[key]
    if type(value) is not kind:
        raise InputError(f"the field '{key}' must be {_JSON_NAMES[kind]}")
    if isinstance(value, str) and not value.isprintable():
        raise InputError(f"the field '{key}' must be printable text")
    return value


def _parameter(entry: object, key: str, kind: type[_Value], default: _Value) -> _Value:
    parameters = _field(entry, "parameters", dict, {})
    for unsupported in ("shared_memory_region", "classification"):
        if unsupported in parameters:
            raise InputError(f"the parameter '{unsupported}' is not supported")
    return _field(parameters, key, kind, default)


def _from_numbers(data: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    items = np.array(data, dtype=object).ravel()
    allowed: dict[str, set[type]] = {"b": {bool}, "f": {int, float}, "i": {int}, "u": {int}}
    if not set(map(type, items)) <= allowed[dtype.kind]:
        raise InputError(f"its data is no regular list of {dtype.name} values")
    beyond = InputError(f"its data has a value beyond the range of {dtype.name}")
    # numpy 1 would wrap such an integer around.
    if dtype.kind in "iu" and not np.all(
        (np.iinfo(dtype).min <= items) & (items <= np.iinfo(dtype).max)
    ):
        raise beyond
    try:
        with np.errstate(over="raise"):
            return np.array(data, dtype=dtype)
    except (OverflowError, FloatingPointError):
        raise beyond from None


def _read_tensor(entry: object, binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """Returns the tensor, and the bytes that it leaves for those after it."""
    shape = _field(entry, "shape", list)
    if not all(type(extent) is int and 0 <= extent < 2**31 for extent in shape) or len(shape) > 16:
        raise InputError("its shape must be a list of up to 16 extents, from 0 to 2^31 - 1")
    datatype = _field(entry, "datatype", str)
    if datatype not in _DTYPES:
        raise InputError(f"the datatype '{datatype}' is none of {', '.join(_DTYPES)}")
    dtype = _DTYPES[datatype]
    count = math.prod(shape)
    size = _parameter(entry, "binary_data_size", int, -1)
    if size < 0:
        flat = _from_numbers(_field(entry, "data", list), dtype)
        if flat.size != count or (flat.ndim > 1 and list(flat.shape) != shape):
            raise InputError(f"the shape {shape} does not fit data of the shape {list(flat.shape)}")
    elif size != count * dtype.itemsize:
        raise InputError(f"{datatype}{shape} has {count * dtype.itemsize} bytes, not {size}")
    elif size > len(binary):
        raise InputError(f"it has {size} bytes, but the body ends after {len(binary)}")
    else:
        flat = np.frombuffer(binary[:size], dtype)
        flat = flat.view(np.uint8) != 0 if datatype == "BOOL" else flat
        binary = binary[size:]
    try:
        return flat.reshape(shape), binary
    except ValueError as failure:
        raise InputError(str(failure)) from None


def read_request(body: bytes, header_length: str | None, output_names: list[str]) -> Inference:
    """Raises InputError, naming the cause, for anything that the protocol does not allow."""
    try:
        split = len(body) if header_length is None else int(header_length)
    except ValueError:
        split = -1
    if not 0 <= split <= len(body):
        raise InputError(f"{HEADER_LENGTH} must be a number from 0 to the body's {len(body)} bytes")
    try:
        header = json.loads(body[:split])
    except (ValueError, RecursionError) as failure:
        raise InputError(f"the request is not valid JSON: {failure}") from None

    binary = memoryview(body)[split:]
    inputs: Arrays = {}
    for entry in _field(header, "inputs", list):
        name = _field(entry, "name", str)
        if name in inputs:
            raise InputError(f"the input '{name}' is given twice")
        try:
            inputs[name], binary = _read_tensor(entry, binary)
        except InputError as failure:
            raise InputError(f"input '{name}': {failure}") from None
    if binary:
        raise InputError(f"the body has {len(binary)} bytes that belong to no input")

    all_binary = _parameter(header, "binary_data_output", bool, False)
    outputs = {}
    for entry in _field(header, "outputs", list, []) or [{"name": name} for name in output_names]:
        name = _field(entry, "name", str)
        if name not in output_names:
            raise InputError(f"there is no output '{name}'; the outputs are {output_names}")
        outputs[name] = _parameter(entry, "binary_data", bool, all_binary)
    return Inference(inputs, outputs, _field(header, "id", str, "") or None)


def write_response(model: str, request: Inference, results: Arrays) -> tuple[bytes, int | None]:
    """Returns the body, and the length of its JSON if bytes follow that."""
    entries = []
    blocks = []
    for name, is_binary in request.outputs.items():
        array = results[name]
        entry = _describe(TensorInfo(name, array.dtype.name, array.shape))
        if is_binary:
            blocks.append(array.tobytes())
            entry["parameters"] = {"binary_data_size": array.nbytes}
        else:
            entry["data"] = array.ravel().tolist()
        entries.append(entry)
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps(
        {"model_name": model, "model_version": "1", **identity, "outputs": entries},
        separators=(",", ":"),
    ).encode()
    return b"".join([header, *blocks]), len(header) if blocks else None
