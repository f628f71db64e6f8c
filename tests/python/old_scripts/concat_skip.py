"""An input that is joined to its own convolution, as an NHWC and as an NCHW graph."""

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
import tensorflow as tf
import tensorrt as trt
import uff

random = np.random.default_rng(0)
weights = random.standard_normal((3, 3, 3, 4), np.float32)
nhwc = random.standard_normal((1, 6, 10, 3), np.float32)
nchw = np.ascontiguousarray(nhwc.transpose(0, 3, 1, 2))


def define(order, shape):
    source = tf.placeholder(tf.float32, [None, *shape[1:]], name="input_1")
    convolved = tf.nn.conv2d(source, weights, [1, 1, 1, 1], "SAME", data_format=order)
    return tf.concat([source, convolved], order.index("C"), name="out")


with tf.Graph().as_default():
    expected = tf.Session().run(define("NHWC", nhwc.shape), {"input_1:0": nhwc})
    from_nhwc = uff.from_tensorflow(tf.get_default_graph(), ["out"])
with tf.Graph().as_default():
    define("NCHW", nchw.shape)
    from_nchw = uff.from_tensorflow(tf.get_default_graph(), ["out"])

# The input is planar for both. The output has the graph's own order.
for model, wanted in (from_nhwc, expected), (from_nchw, expected.transpose(0, 3, 1, 2)):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    parser = trt.UffParser()
    parser.register_input("input_1", nchw.shape[1:])
    parser.register_output("MarkOutput_0")
    assert parser.parse_buffer(model, network)
    engine = builder.build_engine(network, builder.create_builder_config())
    assert engine.get_binding_shape(engine.get_binding_index("out")) == wanted.shape[1:]

    found = cuda.pagelocked_empty(wanted.shape, trt.nptype(engine.get_binding_dtype(1)))
    source, target = cuda.mem_alloc(nchw.nbytes), cuda.mem_alloc(found.nbytes)
    stream = cuda.Stream()
    cuda.memcpy_htod_async(source, nchw, stream)
    assert engine.create_execution_context().execute_async(
        1, [int(source), int(target)], stream.handle
    )
    cuda.memcpy_dtoh_async(found, target, stream)
    stream.synchronize()
    np.testing.assert_allclose(found, wanted, atol=1e-5)
