"""NVIDIA's converter from TensorFlow to UFF."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tenon
from tenon._engine import StrPath
from tenon.compat import graphsurgeon
from tenon.compat.preprocess import preprocess

__version__ = "0.6.9"


class UffException(tenon.ModelError):
    """A graph cannot be converted as asked."""


model = ModuleType("uff.model")
vars(model).update(exceptions=sys.modules[__name__], __path__=[])


def from_tensorflow(
    graphdef: Any,
    output_nodes: Sequence[str | int] = (),
    preprocessor: StrPath | None = None,
    *,
    output_filename: StrPath | None = None,
    text: bool = False,
    write_preprocessed: bool = False,
    input_node: Sequence[str] = (),
    list_nodes: bool = False,
    quiet: bool = False,
    return_graph_info: bool = False,
    **_: object,
) -> Any:
    """Returns the UFF of a GraphDef, a `tf.Graph`, a graphsurgeon graph or a path, as bytes."""
    graph = graphsurgeon.DynamicGraph(graphsurgeon.StaticGraph(graphdef).copy_graph_def())
    if preprocessor is not None:
        preprocess(graph, preprocessor)
    try:
        converted = tenon.Model.parse(graph.as_graph_def().SerializeToString())
        if list_nodes:
            for place, name in enumerate(converted, 1):
                print(f'{place} {converted[name].op}: "{name}"')
            return None
        converted._native.select_uff_nodes(
            list(map(str, output_nodes or ())), list(input_node or ())
        )
        converted.prune()
        content = converted.serialize("uff")
        if output_filename is not None:
            path = Path(output_filename)
            converted.save(path, "uff")
            if text:
                converted.save(path.with_suffix(".pbtxt"), "uff.txt")
            if write_preprocessed:
                graph.write(path.with_name(f"{path.stem}_preprocessed.pb"))
    except tenon.ModelError as failure:
        raise UffException(failure) from None
    if not quiet:
        print(f"UFF with the inputs {converted.inputs} and the outputs {converted.outputs}")
    if not return_graph_info:
        return content
    nodes = {node.name: node for node in graph}
    ends = [
        [nodes[name] for name in map(graphsurgeon.node_of, tensors) if name in nodes]
        for tensors in (converted.inputs, converted.outputs)
    ]
    return content, *ends


def from_tensorflow_frozen_model(
    frozen_file: StrPath,
    output_nodes: Sequence[str | int] = (),
    preprocessor: StrPath | None = None,
    **options: Any,
) -> Any:
    return from_tensorflow(frozen_file, output_nodes, preprocessor, **options)
