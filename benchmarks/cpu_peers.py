"""The runtimes that `cpu.py` times Tenon against. Each gets the model in its own form."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Outputs = list[NDArray[Any]]
# Runs the model on its inputs.
Call = Callable[[], Any]


def wait_for_idle_threads() -> None:
    """A peer's threads may spin on after its turn, and would take the next contender's cores."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def time_calls(call: Call, seconds: float) -> float:
    """The median microseconds of a call, after a warm-up. Each makes at least one call."""

    def times_within(limit: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + limit
        while (started := time.perf_counter()) < deadline or not times:
            call()
            times.append(time.perf_counter() - started)
        return times

    wait_for_idle_threads()
    # Cold caches mean nothing to a call that takes over a second.
    if (warm_up := min(times_within(0.15 * seconds))) > max(seconds, 1):
        return 1e6 * warm_up
    return 1e6 * statistics.median(times_within(0.85 * seconds))


def with_port(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def as_function(model: Path, inputs: Arrays, outputs: list[str], threads: int) -> Any:
    """The frozen graph as a function at a fixed shape."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    graph = tf.compat.v1.GraphDef.FromString(model.read_bytes())
    fed = [with_port(name) for name in inputs]
    fetched = [with_port(name) for name in outputs]
    # Unlike tf.function, this adds no control edges, which TensorFlow 1's loops cannot take.
    return tf.compat.v1.wrap_function(
        lambda *given: tf.import_graph_def(graph, dict(zip(fed, given, strict=True)), fetched),
        [
            tf.TensorSpec(array.shape, array.dtype, f"in{place}")
            for place, array in enumerate(inputs.values())
        ],
    )


def tensorflow(model: Path, inputs: Arrays, outputs: list[str], threads: int) -> Call:
    """With Grappler and oneDNN."""
    function = as_function(model, inputs, outputs, threads)
    import tensorflow as tf

    tensors = [tf.constant(array) for array in inputs.values()]
    return lambda: function(*tensors)


def xnnpack(model: Path, inputs: Arrays, outputs: list[str], threads: int) -> Call:
    """In LiteRT, after TensorFlow's converter."""
    function = as_function(model, inputs, outputs, threads)
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    converter = tf.compat.v1.lite.TFLiteConverter(
        function.graph.as_graph_def(), function.inputs, function.outputs
    )
    interpreter = Interpreter(model_content=converter.convert(), num_threads=threads)
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    results = [details["index"] for details in interpreter.get_output_details()]

    def call() -> Outputs:
        for index, array in zip(sources, inputs.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return call


def onnxruntime(model: Path, inputs: Arrays, outputs: list[str], threads: int) -> Call:
    """A frozen graph goes through tf2onnx, at a fixed shape."""
    import onnxruntime as ort

    if model.suffix == ".onnx":
        content, feed = model.read_bytes(), inputs
    else:
        function = as_function(model, inputs, outputs, threads)
        import tf2onnx

        feed = {
            one.name: array for one, array in zip(function.inputs, inputs.values(), strict=True)
        }
        outputs = [one.name for one in function.outputs]
        converted, _ = tf2onnx.convert.from_graph_def(
            function.graph.as_graph_def(), input_names=list(feed), output_names=outputs, opset=17
        )
        content = converted.SerializeToString()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise its threads spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(content, options)
    return lambda: session.run(outputs, feed)


def openvino(model: Path, inputs: Arrays, outputs: list[str], threads: int) -> Call:
    """It reads the file itself, and is held to FP32."""
    import openvino as ov

    named = (lambda name: name) if model.suffix == ".onnx" else with_port
    feed = {named(name): array for name, array in inputs.items()}
    core = ov.Core()
    read = core.read_model(model)
    read.reshape({name: list(array.shape) for name, array in feed.items()})
    ends = [one.get_node().output(0) for one in read.add_outputs([named(name) for name in outputs])]
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    places = [read.get_result_index(end) for end in ends]
    request = core.compile_model(read, "CPU", settings).create_infer_request()

    def call() -> Outputs:
        results = request.infer(feed, share_inputs=True, share_outputs=True)
        return [results[place] for place in places]

    return call


PEERS = {peer.__name__: peer for peer in (onnxruntime, openvino, xnnpack, tensorflow)}
READ_ONNX = ("onnxruntime", "openvino")


def outputs_of(call: Call) -> Outputs:
    return [np.array(output) for output in call()]
