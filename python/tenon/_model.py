"""Models, as their files have them: to look at, to edit and to convert."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from tenon import _attributes, _native
from tenon._engine import StrPath, TensorInfo
from tenon._options import Shapes, by_name, names_of, ranges_of

Format: TypeAlias = Literal["pb", "pbtxt", "uff", "uff.txt", "onnx"]


@dataclass
class Node:
    """One op. An input is a `Placeholder` with `dtype` and `shape`; data is a `Const` with `value`.

    An attribute is an int, a float, a bool, a string, a `DataType`, a `DeclaredShape`, an array, or
    a list of one of those.
    """

    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    """ONNX's names for its results; by default the node's own name. Empty in TensorFlow."""
    controls: list[str] = field(default_factory=list)
    """The nodes that run before it, though it reads nothing of them."""


class Interface(NamedTuple):
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def _parts_of(node: Node) -> tuple[Any, ...]:
    attributes = {key: _attributes.encode(value) for key, value in node.attributes.items()}
    return node.name, node.op, node.inputs, attributes, node.outputs, node.controls


def _options(samples: Mapping[str, Any] | None, shapes: Shapes) -> _native.BuildOptions:
    runtime = _native.RuntimeOptions("cpu", 0, None)
    ranges = list(ranges_of(shapes))
    exact = _native.PrecisionOptions("fp32", None, [], None)
    return _native.BuildOptions(runtime, exact, 0, by_name("samples", samples), ranges, [], "")


class Model:
    """A TensorFlow, UFF or ONNX model, as named nodes. UFF's nodes are read as TensorFlow's.

    Iterating gives the nodes' names in the file's order, and `model[name]` a copy of a node.
    A tensor is named `node` or `node:1` in TensorFlow, and by an entry of `Node.outputs` in ONNX.
    A call that raises `ModelError` changes nothing.
    """

    def __init__(self, native: _native.Model | None = None) -> None:
        """A TensorFlow graph with no nodes."""
        self._native = native or _native.Model()

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        signature: str = "",
        tags: Sequence[str] = (),
        checkpoint: StrPath = "",
    ) -> Self:
        """Reads a file, whose format is told by its content, or the folder of a SavedModel.

        Args:
            signature: A SavedModel's; by default the only one, or else "serving_default".
            tags: All the tags of a graph; by default the only graph, or else that tagged "serve".
            checkpoint: Its path without ".index"; by default the one that lies beside the graph.
        """
        return cls(_native.Model.load(path, signature, names_of(tags), checkpoint))

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Reads a model from memory. It cannot have external data or variables."""
        return cls(_native.Model.parse(content))

    def save(
        self,
        path: StrPath,
        format: Format | None = None,
        *,
        samples: Mapping[str, Any] | None = None,
        shapes: Shapes = (),
    ) -> None:
        """Writes it, by default in the extension's format. Only ONNX uses the options."""
        self._native.save(path, format or "", _options(samples, shapes))

    def serialize(
        self, format: Format, *, samples: Mapping[str, Any] | None = None, shapes: Shapes = ()
    ) -> bytes:
        """The content of the file that `save` would write."""
        return self._native.serialize(format, _options(samples, shapes))

    def copy(self) -> Self:
        """A model whose edits are its own. The weights are shared."""
        return type(self)(self._native.copy())

    __copy__ = copy

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.node_names())

    def __contains__(self, name: str) -> bool:
        return self._native.contains(name)

    def __getitem__(self, name: str) -> Node:
        name, op, inputs, parts, outputs, controls = self._native.node(name)
        attributes = {key: _attributes.decode(value) for key, value in parts.items()}
        return Node(name, op, inputs, attributes, outputs, controls)

    def find_by_op(self, op: str) -> list[str]:
        return self._native.find_by_op(op)

    def find_by_name(self, pattern: str) -> list[str]:
        """The nodes whose whole name matches a pattern of the shell's kind, such as "conv?/*"."""
        return self._native.find_by_name(pattern)

    def readers_of(self, name: str) -> list[str]:
        """The nodes that read a result of this one."""
        return self._native.readers_of(name)

    @property
    def inputs(self) -> list[str]:
        """The placeholders."""
        return self._native.inputs()

    @property
    def outputs(self) -> list[str]:
        """The tensors that are marked, as setting this does, or else those that nothing reads."""
        return self._native.outputs()

    @outputs.setter
    def outputs(self, tensors: str | Sequence[str]) -> None:
        self._native.set_outputs(names_of(tensors))

    def infer(self, *, samples: Mapping[str, Any] | None = None, shapes: Shapes = ()) -> Interface:
        """The types and shapes that its engine would have. Nothing is compiled."""
        inputs, outputs = self._native.infer(_options(samples, shapes))
        return Interface(
            [TensorInfo(*one) for one in inputs], [TensorInfo(*one) for one in outputs]
        )

    def add(self, node: Node) -> None:
        """Its name must be new. Its inputs need not exist yet."""
        self._native.add(_parts_of(node))

    def replace(self, node: Node) -> None:
        """Puts a node in the place of the one with its name."""
        self._native.replace(_parts_of(node))

    def remove(self, names: str | Sequence[str]) -> None:
        """Deletes nodes, and with them the inputs of others that name them."""
        self._native.remove(names_of(names))

    def bypass(self, name: str) -> None:
        """Deletes a node, whose readers then read its first input."""
        self._native.bypass(name)

    def rename(self, name: str, new_name: str) -> None:
        """The node's readers and the marked outputs follow it."""
        self._native.rename(name, new_name)

    def rewire(self, old: str, new: str) -> None:
        """Makes the readers of the tensor `old` read `new`, but for those that `new` is made from.

        So it also inserts a new node after a tensor. Marked outputs stay as they are.
        """
        self._native.rewire(old, new)

    def collapse(self, scopes: str | Sequence[str], node: Node) -> list[str]:
        """Replaces the nodes named `scope` or `scope/...` by one.

        Unless it lists inputs or is a placeholder, it reads what they read from outside. Its
        results stand for the tensors that were read from outside or marked, which are returned.
        """
        return self._native.collapse(names_of(scopes), _parts_of(node))

    def set_input(self, tensor: str, dtype: Any, shape: Sequence[int]) -> None:
        """Makes a tensor an input of this type and shape, whether or not it is one already."""
        self._native.set_input(tensor, _attributes.dtype_name(dtype), shape)

    def pin(self, tensor: str, value: Any) -> None:
        """Makes a tensor, such as a placeholder, a constant. A placeholder's type is kept."""
        self._native.pin(tensor, value)

    def free_batch(self) -> None:
        """Opens the inputs' first extent, and the targets of the reshapes that spell it out."""
        self._native.free_batch()

    def prune(self) -> None:
        """Deletes the nodes that `outputs` do not need."""
        self._native.prune()
