"""Applies a `config.py` to a frozen graph. `tenon convert -p` runs this with CONFIG, IN and OUT."""

import contextlib
import runpy
import sys
from pathlib import Path

from google.protobuf.message import DecodeError

from tenon._engine import StrPath
from tenon.compat import graphsurgeon, install
from tenon.errors import ModelError


def preprocess(graph: graphsurgeon.DynamicGraph, script: StrPath) -> None:
    install()
    # The old converter did this first, and the order of a plugin's inputs may depend on it.
    graph.remove(graph.find_nodes_by_op("Assert"), remove_exclusive_dependencies=True)
    folder = str(Path(script).resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(script), run_name=Path(script).stem)
        if "preprocess" not in names:
            raise ModelError(f"{script}: it does not define preprocess(dynamic_graph)")
        names["preprocess"](graph)
    finally:
        sys.path.remove(folder)


if __name__ == "__main__":
    config, source, target = sys.argv[1:]
    edited = graphsurgeon.DynamicGraph()
    with contextlib.suppress(OSError, DecodeError):
        edited.read(source)
    # Protobuf reads some other formats as a graph with no nodes.
    if len(edited) == 0:
        sys.exit(
            f"{source}: cannot read it as a binary frozen GraphDef, which a preprocessor needs"
        )
    preprocess(edited, config)
    edited.write(target)
