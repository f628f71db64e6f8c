"""NVIDIA's editor for GraphDefs. Its nodes are TensorFlow's own, which scripts change in place."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tenon._engine import StrPath

__version__ = "0.4.5"

NodeDef: TypeAlias = Any
_Texts: TypeAlias = str | Iterable[str]
_INPUT_OPS = ("Placeholder", "FIFOQueue", "FIFOQueueV2")


def node_of(tensor: str) -> str:
    """The name in an input, without a port or a control's mark."""
    return re.sub(r"^\^|:\d+$", "", tensor)


def _listed(given: Any) -> list[Any]:
    is_one = isinstance(given, str | tf.compat.v1.NodeDef)
    return [given] if is_one else list(given)


def _names_of(nodes: Any) -> list[str]:
    return [node if isinstance(node, str) else node.name for node in _listed(nodes)]


def _matcher(patterns: _Texts) -> Callable[[str], bool]:
    def matches(pattern: str, text: str) -> bool:
        try:
            found = re.match(pattern, text)
        except re.error:
            found = None
        return pattern == text or (found is not None and found.end() == len(text))

    listed = _listed(patterns)
    return lambda text: any(matches(pattern, text) for pattern in listed)


def _named(nodes: Iterable[NodeDef], patterns: _Texts) -> list[NodeDef]:
    matches = _matcher(patterns)
    return [node for node in nodes if matches(node.name.rpartition("/")[2])]


def _with_op(nodes: Iterable[NodeDef], ops: _Texts) -> list[NodeDef]:
    wanted = _listed(ops)
    return [node for node in nodes if node.op in wanted]


class StaticGraph:
    """Looks into a GraphDef, a `tf.Graph`, another such graph, or a file."""

    def __init__(self, graphdef: Any = None) -> None:
        if isinstance(graphdef, str | PathLike):
            self.read(graphdef)
            return
        if hasattr(graphdef, "as_graph_def"):
            graphdef = graphdef.as_graph_def()
        self._graph_def = tf.compat.v1.GraphDef() if graphdef is None else graphdef
        self._refresh()

    def _refresh(self) -> None:
        self.node_map: dict[str, NodeDef] = {node.name: node for node in self}
        readers: defaultdict[str, list[NodeDef]] = defaultdict(list)
        for node in self:
            for tensor in node.input:
                readers[node_of(tensor)].append(node)
        self.node_outputs = dict(readers)
        self.graph_inputs = _with_op(self, _INPUT_OPS)
        self.graph_outputs = [node for node in self if node.input and node.name not in readers]

    def __len__(self) -> int:
        return len(self._graph_def.node)

    def __iter__(self) -> Iterator[NodeDef]:
        yield from self._graph_def.node

    def __getitem__(self, place: int) -> NodeDef:
        return self._graph_def.node[place]

    def as_graph_def(self) -> Any:
        return self._graph_def

    def copy_graph_def(self) -> Any:
        copy = tf.compat.v1.GraphDef()
        copy.CopyFrom(self._graph_def)
        return copy

    def read(self, filename: StrPath) -> None:
        self._graph_def = tf.compat.v1.GraphDef.FromString(Path(filename).read_bytes())
        self._refresh()

    def write(self, filename: StrPath) -> None:
        Path(filename).write_bytes(self._graph_def.SerializeToString())

    def write_tensorboard(self, logdir: StrPath) -> None:
        with tf.Graph().as_default():
            writer = tf.compat.v1.summary.FileWriter(str(logdir))
            writer.add_event(tf.compat.v1.Event(graph_def=self._graph_def.SerializeToString()))
            writer.close()

    def find_nodes_by_op(self, op: _Texts) -> list[NodeDef]:
        return _with_op(self, op)

    def find_nodes_by_name(self, name: _Texts) -> list[NodeDef]:
        """Matches the last component of the names."""
        return _named(self, name)

    def find_nodes_by_path(self, path: _Texts) -> list[NodeDef]:
        matches = _matcher(path)
        return [node for node in self if matches(node.name)]

    def find_node_chains_by_op(self, chain: Sequence[str]) -> list[list[NodeDef]]:
        """The lists of nodes whose ops follow `chain`, producer first."""
        chains = [[node] for node in self.find_nodes_by_op(chain[-1])]
        for op in reversed(chain[:-1]):
            chains = [
                [node, *rest]
                for rest in chains
                for node in self.find_node_inputs_by_op(rest[0], op)
            ]
        return chains

    def find_node_inputs(self, node: NodeDef) -> list[NodeDef]:
        return [self.node_map[name] for name in map(node_of, node.input) if name in self.node_map]

    def find_node_inputs_by_name(self, node: NodeDef, name: _Texts) -> list[NodeDef]:
        return _named(self.find_node_inputs(node), name)

    def find_node_inputs_by_op(self, node: NodeDef, op: _Texts) -> list[NodeDef]:
        return _with_op(self.find_node_inputs(node), op)


class DynamicGraph(StaticGraph):
    """Also edits the graph. `append` and `extend` do not refresh `node_map` and its kin."""

    def _delete(self, names: set[str]) -> None:
        for place in reversed(range(len(self))):
            if self[place].name in names:
                del self._graph_def.node[place]

    def _node(self, node: Any) -> NodeDef:
        (name,) = _names_of(node)
        found = [one for one in self if one.name == name]
        if not found:
            raise ValueError(f"there is no node '{name}'")
        return found[0]

    def append(self, node: NodeDef) -> None:
        self._graph_def.node.append(node)

    def extend(self, node_list: Iterable[NodeDef]) -> None:
        self._graph_def.node.extend(node_list)

    def add(self, nodes: Any) -> None:
        for node in _listed(nodes):
            if any(one.name == node.name for one in self):
                raise ValueError(f"there is a node '{node.name}' already")
            self.append(node)
        self._refresh()

    def remove(self, nodes: Any, remove_exclusive_dependencies: bool = False) -> None:
        """Deletes nodes, and their names from the inputs of others."""
        self._refresh()
        doomed = set(_names_of(nodes))
        pending = [name for name in doomed if name in self.node_map]
        while remove_exclusive_dependencies and pending:
            for source in self.find_node_inputs(self.node_map[pending.pop()]):
                readers = self.node_outputs[source.name]
                if source.name not in doomed and all(one.name in doomed for one in readers):
                    doomed.add(source.name)
                    pending.append(source.name)
        self._delete(doomed)
        for node in self:
            node.input[:] = [tensor for tensor in node.input if node_of(tensor) not in doomed]
        self._refresh()

    def forward_inputs(self, nodes: Any) -> None:
        """Deletes nodes that have no control input. All their inputs take their place."""
        names = set(_names_of(nodes))
        forwarded = {
            node.name: list(node.input)
            for node in self
            if node.name in names and not any(tensor.startswith("^") for tensor in node.input)
        }

        def sources_of(tensor: str) -> list[str]:
            if node_of(tensor) not in forwarded:
                return [tensor]
            found = [last for one in forwarded[node_of(tensor)] for last in sources_of(one)]
            return [f"^{node_of(one)}" for one in found] if tensor.startswith("^") else found

        self._delete(set(forwarded))
        for node in self:
            node.input[:] = [source for tensor in node.input for source in sources_of(tensor)]
        self._refresh()

    def collapse_namespaces(
        self,
        namespace_map: Mapping[str, NodeDef],
        exclude_nodes: Iterable[Any] = (),
        unique_inputs: bool = True,
    ) -> None:
        """Replaces each scope's nodes by one, whose inputs follow the order of the file.

        Scripts count on that order, and on a port such as `x:0` hiding a tensor from the key `x`.
        """
        excluded = set(_names_of(exclude_nodes))

        def replacement_of(name: str) -> NodeDef | None:
            scope = "" if name in excluded else name
            while scope and scope not in namespace_map:
                scope = scope.rpartition("/")[0]
            return namespace_map.get(scope)

        captured = set()
        for node in self:
            own = replacement_of(node.name)
            inputs = list(node.input if own is None else own.input)
            if own is None:
                for place, tensor in enumerate(node.input):
                    if (other := replacement_of(tensor)) is not None:
                        inputs[place] = "" if other.name in inputs else other.name
                node.input[:] = filter(None, inputs)
                continue
            captured.add(node.name)
            for tensor in node.input:
                other = replacement_of(tensor)
                renamed = tensor if other is None else other.name
                if renamed != own.name and not (unique_inputs and renamed in own.input):
                    own.input.append(renamed)
        self._delete(captured)
        self.extend({node.name: node for node in namespace_map.values()}.values())
        self._refresh()

    def connect(self, who: Any, to_whom: Any, error_if_connected: bool = False) -> None:
        (name,), reader = _names_of(who), self._node(to_whom)
        if name not in reader.input:
            reader.input.append(name)
        elif error_if_connected:
            raise ValueError(f"'{name}' is an input of '{reader.name}' already")
        self._refresh()

    def disconnect(self, who: Any, of_whom: Any, error_if_not_connected: bool = False) -> None:
        (name,), reader = _names_of(who), self._node(of_whom)
        if name not in reader.input and error_if_not_connected:
            raise ValueError(f"'{name}' is no input of '{reader.name}'")
        reader.input[:] = [tensor for tensor in reader.input if tensor != name]
        self._refresh()

    def sort(self, name: Any, input: Any, error_if_not_found: bool = True) -> None:
        """Moves the listed inputs of a node to the front, in that order."""
        node, first = self._node(name), _names_of(input)
        missing = [tensor for tensor in first if tensor not in node.input]
        if missing and error_if_not_found:
            raise ValueError(f"{missing} are no inputs of '{node.name}'")
        node.input[:] = sorted(
            node.input, key=lambda tensor: first.index(tensor) if tensor in first else len(first)
        )


def _set_attribute(node: NodeDef, key: str, value: Any, has_suffix: bool) -> None:
    def attribute(suffix: str) -> Any:
        name = f"{key}_u_{suffix}" if has_suffix and suffix else key
        node.attr[name].Clear()
        return node.attr[name]

    if isinstance(value, tf.DType):
        attribute("").type = value.as_datatype_enum
    elif key == "shape":
        extents = [None if extent == -1 else extent for extent in value]
        attribute("").shape.CopyFrom(tf.TensorShape(extents).as_proto())
    elif key == "inputs":
        node.input.extend(_names_of(value))
    elif isinstance(value, int):
        attribute("int").i = int(value)
    elif isinstance(value, float):
        attribute("float").f = value
    elif isinstance(value, str):
        attribute("str").s = value.encode()
    elif isinstance(value, list) and any(isinstance(one, float) for one in value):
        attribute("flist").list.f.extend(value)
    elif isinstance(value, list):
        attribute("ilist").list.i.extend(value)
    elif isinstance(value, np.ndarray):
        attribute("").tensor.CopyFrom(tf.make_tensor_proto(value))
    else:
        raise TypeError(f"the attribute '{key}' cannot be a {type(value).__name__}")


def update_node(
    node: NodeDef,
    name: str | None = None,
    op: str | None = None,
    trt_plugin: bool = False,
    **attributes: Any,
) -> NodeDef:
    node.name = name or node.name
    node.op = op or node.op or node.name
    for key, value in attributes.items():
        _set_attribute(node, key, value, trt_plugin)
    return node


def create_node(
    name: str, op: str | None = None, trt_plugin: bool = False, **attributes: Any
) -> NodeDef:
    return update_node(tf.compat.v1.NodeDef(), name, op, trt_plugin, **attributes)


def create_plugin_node(name: str, op: str | None = None, **attributes: Any) -> NodeDef:
    return create_node(name, op, True, **attributes)


def shape(node: NodeDef) -> tuple[int, ...]:
    return tuple(extent.size for extent in node.attr["shape"].shape.dim)


def extract_numpy_array(node: NodeDef) -> NDArray[Any]:
    return np.ravel(tf.make_ndarray(node.attr["value"].tensor))


def remove_duplicates(graph: DynamicGraph, names: _Texts | None = None) -> None:
    """Drops the nodes that repeat a name, and repeated inputs."""
    wanted = {node.name for node in graph} if names is None else set(_listed(names))
    first_places = {node.name: place for place, node in reversed(list(enumerate(graph)))}
    for place in reversed(range(len(graph))):
        node = graph[place]
        if node.name in wanted and place != first_places[node.name]:
            del graph.as_graph_def().node[place]
        elif node.name in wanted:
            node.input[:] = dict.fromkeys(node.input)
    graph._refresh()


def _keep(graph: DynamicGraph) -> None:
    """Tenon runs dilated convolutions and softmaxes as TensorFlow spells them."""


extras = SimpleNamespace(process_dilated_conv=_keep, process_softmax=_keep)
