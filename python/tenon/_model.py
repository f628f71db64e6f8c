"""Models, as their files have them."""

from collections.abc import Sequence
from typing import Self

from tenon import _native
from tenon._engine import StrPath


class Model:
    """A TensorFlow or ONNX model. Its format is told by its content."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        signature: str = "",
        tags: Sequence[str] = (),
        checkpoint: StrPath = "",
    ) -> Self:
        """Reads a file, or the folder of a SavedModel.

        Args:
            signature: A SavedModel's; by default the only one, or else "serving_default".
            tags: All the tags of a graph; by default the only graph, or else that tagged "serve".
            checkpoint: Its path without ".index"; by default the one that lies beside the graph.
        """
        return cls(_native.Model.load(path, signature, tags, checkpoint))

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Reads a model from memory. It cannot have external data or variables."""
        return cls(_native.Model.parse(content))
