"""A dense layer on [N, 32, 64] with a residual, exported at batch 1 and run at several."""

from pathlib import Path

import common
import graphsurgeon as gs
import numpy as np
import tensorflow as tf
import tensorrt as trt
import uff

tf.set_random_seed(0)
raw = tf.placeholder(tf.uint8, [None, 1, 64, 128], name="camera/raw")
image = tf.divide(tf.cast(raw, tf.float32, name="camera/cast"), 255, name="camera/image")
pixels = tf.transpose(image, [0, 2, 3, 1])
features = tf.layers.conv2d(pixels, 64, (64, 4), (64, 4), activation=tf.nn.relu)
steps = tf.reshape(features, [-1, 32, 64])
result = tf.add(steps, tf.layers.dense(steps, 64), name="output")

session = tf.Session()
session.run(tf.global_variables_initializer())
frozen = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["output"])

graph = gs.DynamicGraph(frozen)
namespace_plugin_map = {
    "camera": gs.create_node(
        "InputImage", op="Placeholder", dtype=tf.float32, shape=[1, 1, 64, 128]
    )
}
graph.collapse_namespaces(namespace_plugin_map)
uff.from_tensorflow(graph.as_graph_def(), ["output"], output_filename="plates.uff", text=True)
assert "InputImage" in Path("plates.pbtxt").read_text()

logger = trt.Logger(trt.Logger.INFO)
builder = trt.Builder(logger)
builder.max_batch_size = 8
builder.max_workspace_size = common.GiB(1)
network = builder.create_network()
parser = trt.UffParser()
parser.register_input("InputImage", (1, 64, 128))
parser.register_output("output")
assert parser.parse("plates.uff", network)
saved = builder.build_cuda_engine(network).serialize()

engine = trt.Runtime(logger).deserialize_cuda_engine(saved)
assert [engine.get_binding_shape(name) for name in engine] == [(1, 64, 128), (32, 64, 1)]
context = engine.create_execution_context()
inputs, outputs, bindings, stream = common.allocate_buffers(engine)
for batch in 1, 3, 8, 2:
    values = np.random.default_rng(batch).random((batch, 1, 64, 128), np.float32)
    inputs[0].host[: values.size] = values.ravel()
    [found] = common.do_inference(context, bindings, inputs, outputs, stream, batch_size=batch)
    expected = session.run(result, {image: values})
    np.testing.assert_allclose(found[: expected.size], expected.ravel(), atol=1e-5)
assert not context.execute(9, bindings)
