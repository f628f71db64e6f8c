"""A transpose between two reshapes, which TensorRT's fusion dropped."""

import common
import numpy as np
import pycuda.autoinit  # noqa: F401
import tensorflow as tf
import tensorrt as trt
import uff

source = tf.placeholder(tf.float32, [1, 40, 5, 1], name="input")
turned = tf.transpose(tf.reshape(source, [1, 4, 50, 1]), [0, 2, 1, 3])
result = tf.reshape(turned, [1, 200, 1, 1], name="output")
values = np.arange(200, dtype=np.float32).reshape(1, 40, 5, 1)
with tf.Session() as session:
    expected = session.run(result, {source: values})

uff.from_tensorflow(
    graphdef=session.graph_def,
    output_nodes=["output"],
    output_filename="model.uff",
    quiet=False,
    text=False,
)
logger = trt.Logger(trt.Logger.Severity.INFO)
with trt.Builder(logger) as builder, builder.create_network() as network, trt.UffParser() as parser:
    parser.register_input("input", [40, 5, 1])
    parser.register_output("output")
    parser.parse("model.uff", network)
    with builder.build_cuda_engine(network) as engine, engine.create_execution_context() as context:
        inputs, outputs, bindings, stream = common.allocate_buffers(engine)
        np.copyto(inputs[0].host, values.ravel())
        [found] = common.do_inference(
            context, bindings=bindings, inputs=inputs, outputs=outputs, stream=stream
        )

assert found[:3].tolist() == [0, 50, 100]
np.testing.assert_array_equal(found, expected.ravel())
