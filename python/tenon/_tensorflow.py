"""Models that live in TensorFlow's memory. They come by way of a SavedModel, its public format."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tenon._arrays import on_host
from tenon._model import Model
from tenon._scratch import scratch_folder
from tenon.errors import ModelError


def _is_keras(source: object) -> bool:
    # Keras 2 and 3 share no class. On another back end than TensorFlow, a layer has no such method.
    return hasattr(source, "trainable_weights") and hasattr(source, "_trackable_children")


def can_trace(source: object) -> bool:
    return _is_keras(source) or (
        isinstance(source, tf.types.experimental.Callable)
        and (
            hasattr(source, "get_concrete_function")
            or hasattr(source, "structured_input_signature")
        )
    )


def _specs_from(samples: Mapping[str, Any], ranks: Mapping[str, int]) -> dict[str, Any]:
    """For a model that declares no inputs. A shape's extents stay open; a sample's batch does."""
    specs = {name: tf.TensorSpec([None] * rank, tf.float32, name) for name, rank in ranks.items()}
    for name, sample in samples.items():
        array = np.asarray(on_host(sample))
        # numpy makes float64 by default, where TensorFlow makes float32.
        dtype = np.float32 if array.dtype == np.float64 else array.dtype
        specs[name] = tf.TensorSpec([None, *array.shape[1:]] if array.ndim else [], dtype, name)
    if not specs:
        raise ModelError(
            "the model does not declare its inputs\n  hint: give `samples`, or an input_signature"
        )
    return specs


def _trace_keras(model: Any, samples: Mapping[str, Any], ranks: Mapping[str, int]) -> Any:
    if declared := getattr(model, "inputs", None):
        specs = [tf.TensorSpec(one.shape, one.dtype, one.name.split(":")[0]) for one in declared]
        # A Sequential of Keras 3 has inputs, but no structure of them until it has been called.
        structure = getattr(model, "input", None)
        arguments = specs[0] if structure is None else tf.nest.pack_sequence_as(structure, specs)
    else:
        specs = list(_specs_from(samples, ranks).values())
        arguments = specs[0] if len(specs) == 1 else specs

    def serve(inputs: Any) -> Any:
        results = model(inputs, training=False)
        flat = tf.nest.flatten(results)
        names = getattr(model, "output_names", None) or []
        if isinstance(results, Mapping) or len(set(names)) != len(flat):
            return results
        return dict(zip(names, flat, strict=True))

    return tf.function(serve).get_concrete_function(arguments)


def _trace_function(function: Any, samples: Mapping[str, Any], ranks: Mapping[str, int]) -> Any:
    if not hasattr(function, "get_concrete_function"):
        return function
    if function.input_signature is not None or not inspect.signature(function).parameters:
        return function.get_concrete_function()
    return function.get_concrete_function(**_specs_from(samples, ranks))


def _with_flat_outputs(concrete: Any) -> Any:
    """A signature may return a dict only of tensors. Nested ones get their key and a number."""
    outputs = concrete.structured_outputs
    if not isinstance(outputs, Mapping) or not any(map(tf.nest.is_nested, outputs.values())):
        return concrete

    def serve(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        return {
            f"{key}_{number}" if tf.nest.is_nested(value) else key: tensor
            for key, value in concrete(*arguments, **keywords).items()
            for number, tensor in enumerate(tf.nest.flatten(value))
        }

    arguments, keywords = concrete.structured_input_signature
    return tf.function(serve).get_concrete_function(*arguments, **keywords)


def trace(source: Any, samples: Mapping[str, Any], ranks: Mapping[str, int]) -> Model:
    tracer = _trace_keras if _is_keras(source) else _trace_function
    with scratch_folder() as folder:
        try:
            concrete = _with_flat_outputs(tracer(source, samples, ranks))
            holder = tf.Module()
            holder.weights = list(concrete.variables)
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(holder, folder, signatures=concrete, options=options)
        except (TypeError, ValueError) as failure:
            raise ModelError(f"TensorFlow cannot trace the model: {failure}") from failure
        return Model.load(folder)
