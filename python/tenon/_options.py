"""The options that name a model's tensors, and give them shapes or values."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from tenon import _native

_Value = TypeVar("_Value")

Shape: TypeAlias = tuple[int, ...]
# Each extent is a number, or a pair of its lowest and highest values.
ShapeSpec: TypeAlias = Sequence[int | tuple[int, int]]
Shapes: TypeAlias = Mapping[str, ShapeSpec] | Sequence[Mapping[str, ShapeSpec]]


Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8"]
Samples: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Calibration: TypeAlias = str | PathLike[str] | bytes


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
        for name, spec in by_name("shapes", plan).items():
            yield name, *_ends_of(name, spec)


def by_name(option: str, values: Mapping[str, _Value] | None) -> dict[str, _Value]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"`{option}` must be a dict with the tensors' names as its keys")
    return dict(values or {})


def split_samples(samples: Samples | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A dict is a sample that also gives shapes. A list holds samples to calibrate and check on."""
    if isinstance(samples, list | tuple):
        return {}, [by_name("samples", sample) for sample in samples]
    return by_name("samples", samples), []  # type: ignore[arg-type]


def precision_options(
    precision: str,
    max_error: float | None,
    more_samples: list[dict[str, Any]],
    calibration: Calibration | None,
) -> _native.PrecisionOptions:
    cache = (
        Path(calibration).read_bytes() if isinstance(calibration, str | PathLike) else calibration
    )
    return _native.PrecisionOptions(precision, max_error, more_samples, cache)


def names_of(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
