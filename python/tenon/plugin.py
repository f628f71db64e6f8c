"""Ops of your own: from a library, as a Python class, or as a subgraph of existing ops.

A plugin serves the nodes whose op is its name, and comes before Tenon's own op of that name.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

from tenon import _attributes, _native
from tenon._engine import StrPath

_Definition = TypeVar("_Definition", bound=Callable[..., Any])
_View: TypeAlias = tuple[int, str, list[int]]


class PluginInfo(NamedTuple):
    name: str
    version: str
    has_cpu: bool
    has_cuda: bool
    is_subgraph: bool


class Symbolic:
    """An extent that is unknown until shapes are bound. It is valid within one call of `infer`.

    It has +, -, *, // and %. `minimum`, `maximum` and `require_equal` do the rest.
    """

    def __init__(self, native: _native.Dim) -> None:
        self._native = native

    def __add__(self, other: "Extent") -> "Extent":
        return _combine(_native.Dim.add, self, other)

    def __sub__(self, other: "Extent") -> "Extent":
        return _combine(_native.Dim.subtract, self, other)

    def __mul__(self, other: "Extent") -> "Extent":
        return _combine(_native.Dim.multiply, self, other)

    def __floordiv__(self, other: "Extent") -> "Extent":
        return _combine(_native.Dim.divide, self, other)

    def __mod__(self, other: "Extent") -> "Extent":
        return _combine(_native.Dim.modulo, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: int) -> "Extent":
        return _combine(_native.Dim.subtract, other, self)

    def __rfloordiv__(self, other: int) -> "Extent":
        return _combine(_native.Dim.divide, other, self)

    def __rmod__(self, other: int) -> "Extent":
        return _combine(_native.Dim.modulo, other, self)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("this extent is not known yet: use require_equal, minimum or maximum")

    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __bool__ = __index__ = _refuse


Extent: TypeAlias = int | Symbolic


def _to_native(extent: Extent) -> _native.Dim:
    return extent._native if isinstance(extent, Symbolic) else _native.Dim(int(extent))


def _from_native(native: _native.Dim) -> Extent:
    known = native.known()
    return Symbolic(native) if known is None else known


def _combine(operation: Callable[..., _native.Dim], left: Extent, right: Extent) -> Extent:
    return _from_native(operation(_to_native(left), _to_native(right)))


def minimum(left: Extent, right: Extent) -> Extent:
    return _combine(_native.Dim.min, left, right)


def maximum(left: Extent, right: Extent) -> Extent:
    return _combine(_native.Dim.max, left, right)


def require_equal(left: Extent, right: Extent, failure: str) -> None:
    """Raises ValueError if two extents are known to differ. They are known before any run."""
    difference = left - right
    if not isinstance(difference, Symbolic) and difference != 0:
        raise ValueError(failure)


class TensorType(NamedTuple):
    dtype: Any
    """numpy's name for it. In a result it may also be numpy's object."""
    shape: Sequence[Extent]
    constant: Any = None
    """The value of an input that is a constant with at most 256 elements."""


def _decoded(attributes: dict[str, _attributes.Parts]) -> dict[str, Any]:
    return {name: _attributes.decode(parts) for name, parts in attributes.items()}


class _Node:
    """A user's object, as the extension calls it."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def infer(self, inputs: list[tuple[str, list[_native.Dim], Any]]) -> list[Any]:
        types = [
            TensorType(dtype, tuple(map(_from_native, shape)), constant)
            for dtype, shape, constant in inputs
        ]
        return [
            (_attributes.dtype_name(dtype), list(map(_to_native, shape)))
            for dtype, shape, *_ in self._own.infer(types)
        ]

    def run_cpu(self, inputs: list[_View], outputs: list[_View], _: int) -> None:
        if any(dtype == "bfloat16" for _, dtype, _ in inputs + outputs):
            raise TypeError("numpy has no bfloat16, so a Python plugin cannot take or give it")
        sources = [_native.array_at(*view, None) for view in inputs]
        for source in sources:
            source.flags.writeable = False
        if (
            self._own.run_cpu(sources, [_native.array_at(*view, None) for view in outputs])
            is not None
        ):
            raise TypeError("run_cpu must write into its outputs, and return nothing")

    def run_cuda(self, inputs: list[_View], outputs: list[_View], stream: int) -> None:
        gpu = _native.current_gpu()
        sources = [_native.array_at(*view, gpu) for view in inputs]
        self._own.run_cuda(sources, [_native.array_at(*view, gpu) for view in outputs], stream)


def register(name: str, version: str = "1") -> Callable[[_Definition], _Definition]:
    """Decorates a class, of which each node with the op `name` gets an object.

    `__init__(self, attributes)` gets a dict of the node's attributes, typed as in `tenon.Node`.
    `infer(self, inputs)` maps the inputs' `TensorType`s to those of the outputs.
    `run_cpu(self, inputs, outputs)` reads and writes numpy's arrays.
    `run_cuda(self, inputs, outputs, stream)` queues work on DLPack tensors.

    One way to run is enough. The arrays are valid only during the call.
    """

    def decorate(kind: _Definition) -> _Definition:
        def make(attributes: dict[str, _attributes.Parts]) -> _Node:
            return _Node(kind(_decoded(attributes)))

        has_cpu, has_cuda = hasattr(kind, "run_cpu"), hasattr(kind, "run_cuda")
        _native.register_class(name, version, make, has_cpu, has_cuda)
        return kind

    return decorate


def subgraph(name: str, version: str = "1") -> Callable[[_Definition], _Definition]:
    """Decorates `function(network, inputs, attributes)`, which returns a node's results.

    It makes them with the `tenon.Network`, which is valid only during the call. Those ops are fused
    like any others, and an engine that has them needs no plugin.
    """

    def decorate(function: _Definition) -> _Definition:
        def expand(
            network: _native.Network, inputs: list[_native.Operand], attributes: dict[str, Any]
        ) -> list[_native.Operand]:
            results = function(network, inputs, _decoded(attributes))
            return [results] if isinstance(results, _native.Operand) else list(results)

        _native.register_subgraph(name, version, expand)
        return function

    return decorate


def load(library: StrPath) -> list[PluginInfo]:
    """Registers the plugins of a shared library, which runs its code and stays loaded."""
    return [PluginInfo(*one) for one in _native.load_plugins(library)]


def unregister(name: str, version: str = "1") -> bool:
    """Returns whether there was one. Engines keep the plugins that they already use."""
    return _native.unregister_plugin(name, version)


def registered() -> list[PluginInfo]:
    return [PluginInfo(*one) for one in _native.registered_plugins()]
