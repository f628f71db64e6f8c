"""Applies a `config.py` to a frozen graph. `tenon convert -p` runs this with CONFIG, IN and OUT."""

import runpy
import sys
from pathlib import Path

from tenon._engine import StrPath
from tenon.compat import graphsurgeon, install
from tenon.errors import ModelError


def preprocess(graph: graphsurgeon.DynamicGraph, script: StrPath) -> None:
    install()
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
    edited = graphsurgeon.DynamicGraph(source)
    preprocess(edited, config)
    edited.write(target)
