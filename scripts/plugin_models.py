"""A model of one plugin's node, as a GraphDef, as ONNX and as NVIDIA's converter wrote UFF.

The bytes are spelled out here, so that they owe nothing to Tenon's own writers.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]
Field = int | float | Sequence[int] | Sequence[float]


@dataclass
class Node:
    """Its inputs are named x0, x1 and so on. Their first extent is left open."""

    op: str
    fields: dict[str, Field]
    inputs: list[Array]
    outputs: Sequence[npt.NDArray[np.generic]]

    def input_shapes(self) -> dict[str, list[int]]:
        return {f"x{number}": [-1, *x.shape[1:]] for number, x in enumerate(self.inputs)}

    def output_names(self) -> list[str]:
        return ["y", *(f"y:{port}" for port in range(1, len(self.outputs)))]


def varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def put(number: int, *values: int | float | str | bytes, wide: bool = False) -> bytes:
    """A protobuf field, once for each value. `wide` makes reals doubles."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            wire_type, layout = (1, "<d") if wide else (5, "<f")
            encoded += varint(number << 3 | wire_type) + struct.pack(layout, value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def entry(key: str, value: bytes) -> bytes:
    return put(1, key) + put(2, value)


def kind_of(field: Field) -> str:
    """As graphsurgeon's suffixes name it."""
    if isinstance(field, Sequence):
        return "flist" if isinstance(field[0], float) else "ilist"
    return "float" if isinstance(field, float) else "int"


def items_of(field: Field) -> Sequence[int] | Sequence[float]:
    return field if isinstance(field, Sequence) else [field]


def graph_def(node: Node) -> bytes:
    nodes = []
    for name, shape in node.input_shapes().items():
        dimensions = put(2, *(put(1, extent) for extent in shape))
        attributes = put(5, entry("dtype", put(6, 1)), entry("shape", put(7, dimensions)))
        nodes.append(put(1, name) + put(2, "Placeholder") + attributes)
    plugin = put(1, "y") + put(2, node.op) + put(3, *node.input_shapes())
    for name, field in node.fields.items():
        values = put(3 if kind_of(field) in ("int", "ilist") else 4, *items_of(field))
        plugin += put(5, entry(name, put(1, values) if isinstance(field, Sequence) else values))
    return put(1, *nodes, plugin) + put(4, put(1, 27))


def uff(node: Node) -> bytes:
    nodes = [put(1, "MarkOutput_0") + put(2, "y") + put(3, "MarkOutput")]
    for name, shape in node.input_shapes().items():
        fields = put(4, entry("dtype", put(101, 0x20020)), entry("shape", put(8, put(1, *shape))))
        nodes.append(put(1, name) + put(3, "Input") + fields)
    plugin = put(1, "y") + put(2, *node.input_shapes()) + put(3, "_" + node.op)
    for name, field in node.fields.items():
        kind = kind_of(field)
        member = {"int": 7, "float": 3, "ilist": 8, "flist": 4}[kind]
        value = put(1, *field, wide=True) if isinstance(field, Sequence) else field
        plugin += put(4, entry(f"{name}_u_{kind}", put(member, value, wide=True)))
    return put(1, 1) + put(2, 1) + put(4, put(1, "main") + put(2, *nodes, plugin))


def onnx(node: Node) -> bytes:
    plugin = put(1, *node.input_shapes()) + put(2, *node.output_names())
    plugin += put(4, node.op) + put(7, "trt.plugins")
    for name, field in node.fields.items():
        member, code = {"int": (3, 2), "float": (2, 1), "ilist": (8, 7), "flist": (7, 6)}[
            kind_of(field)
        ]
        plugin += put(5, put(1, name) + put(member, *items_of(field)) + put(20, code))
    graph = put(1, plugin)
    for name, shape in node.input_shapes().items():
        dimensions = put(1, *(put(1, extent) if extent >= 0 else b"" for extent in shape))
        graph += put(11, put(1, name) + put(2, put(1, put(1, 1) + put(2, dimensions))))
    graph += put(12, *(put(1, name) for name in node.output_names()))
    return put(1, 8) + put(7, graph) + put(8, put(2, 13))
