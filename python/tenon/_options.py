"""The options that say which shapes and outputs of a model are meant."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tenon._engine import Shape

# Each extent is a number, or a pair of its lowest and highest values.
ShapeSpec: TypeAlias = Sequence[int | tuple[int, int]]
Shapes: TypeAlias = Mapping[str, ShapeSpec] | Sequence[Mapping[str, ShapeSpec]]


def _ends_of(name: str, spec: ShapeSpec) -> tuple[Shape, Shape]:
    try:
        ends = [extent if isinstance(extent, Sequence) else (extent, extent) for extent in spec]
        return (
            tuple(operator.index(lowest) for lowest, _ in ends),
            tuple(operator.index(highest) for _, highest in ends),
        )
    except (TypeError, ValueError):
        raise TypeError(
            f"{spec!r} is no shape for '{name}': expected one like [1, 224, 224, 3] "
            "or [(1, 64), 224, 224, 3]"
        ) from None


def ranges_of(shapes: Shapes) -> Iterator[tuple[str, Shape, Shape]]:
    for plan in [shapes] if isinstance(shapes, Mapping) else shapes:
        for name, spec in plan.items():
            yield name, *_ends_of(name, spec)


def names_of(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
