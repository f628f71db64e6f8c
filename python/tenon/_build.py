"""From whatever holds a model to an engine."""

import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from tenon import _native
from tenon._engine import Engine, StrPath
from tenon._model import Model
from tenon._options import (
    Calibration,
    Precision,
    Samples,
    Shapes,
    names_of,
    precision_options,
    ranges_of,
    split_samples,
)
from tenon.errors import ModelError


def _model_of(source: Any, samples: Mapping[str, Any], ranks: Mapping[str, int]) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, str | PathLike):
        return Model.load(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model.parse(bytes(source))
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    if hasattr(source, "SerializeToString"):
        return Model.parse(source.SerializeToString())
    # Whoever holds one of TensorFlow's objects has imported it.
    if "tensorflow" in sys.modules:
        from tenon import _tensorflow

        if _tensorflow.can_trace(source):
            return _tensorflow.trace(source, samples, ranks)
    raise ModelError(
        f"a {type(source).__name__} is no model that Tenon reads\n"
        "  hint: give a path, bytes, a GraphDef, a tf.function, a Keras model on TensorFlow or an "
        "ONNX ModelProto; export other models as ONNX"
    )


def build(
    model: object,
    *,
    device: str = "auto",
    precision: Precision = "fp32",
    max_error: float | None = None,
    shapes: Shapes = (),
    samples: Samples | None = None,
    calibration: Calibration | None = None,
    outputs: str | Sequence[str] = (),
    tune: float = 30,
    threads: int = 0,
    cache: StrPath | None = None,
    max_memory: int | None = None,
    architecture: str = "",
) -> Engine:
    """Optimises a model for a device, and times its kernels. Ctrl-C ends it.

    Args:
        model: A path, the bytes of a file, a `Model`, a GraphDef or `tf.Graph`, a `tf.function`,
            a Keras model, an ONNX ModelProto, or a `Network`.
        device: "cpu", "cuda", "cuda:N", or "auto" for the first GPU if there is one.
        precision: The narrowest type to use. Any but "fp32" is checked against FP32 on the samples,
            and `Engine.precision_report` tells which layers had to be wider.
        max_error: The relative error that this may give each output: by default 0.01 for "fp16",
            and 0.03 for "bf16" and "int8".
        shapes: The inputs' shapes by name, such as `{"image": [(1, 64), 224, 224, 3]}`, where a
            pair is an extent's lowest and highest value. Each entry of a list gets its own plan.
        samples: Example inputs by name, which also give shapes. Naming a tensor inside the model
            cuts it there. A list of such dicts is for calibrating and checking a precision.
        calibration: Ranges for INT8: the path or the bytes of a TensorRT calibration cache.
        outputs: Any tensors of the model; by default, its own outputs.
        tune: The most seconds that kernels are timed for. With 0, the cost model chooses.
        threads: CPU threads for each run; 0 for one on each core that the process may use.
        cache: Where compiled kernels and timings go: by default `~/.cache/tenon`; with "", nowhere.
        max_memory: The most bytes on the device for a plan's weights and one run. A plan that needs
            more is refused, with that number.
        architecture: Such as "sm_90", to plan for a GPU that is not here. The engine can be saved.

    Raises:
        ModelError: The model cannot be read, or does not suit the options.
        DeviceError: The device cannot be used.
    """
    runtime = _native.RuntimeOptions(device, threads, cache, max_memory)
    sample, more_samples = split_samples(samples)
    check = precision_options(precision, max_error, more_samples, calibration)
    ranges = list(ranges_of(shapes))
    options = _native.BuildOptions(
        runtime, check, tune, sample, ranges, names_of(outputs), architecture
    )
    if isinstance(model, _native.Network):
        return Engine(_native.build_network(model, options))
    ranks = {name: len(lowest) for name, lowest, _ in ranges}
    example = more_samples[0] if more_samples else sample
    return Engine(_native.build(_model_of(model, example, ranks)._native, options))
