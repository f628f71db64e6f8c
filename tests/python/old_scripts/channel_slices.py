"""Single channels of a convolution, with the input registered in either order."""

import common
import numpy as np
import tensorflow as tf
import tensorrt as trt
import uff

random = np.random.default_rng(0)
source = tf.placeholder(tf.float32, [1, 44, 152, 2], name="image")
weights = random.standard_normal((3, 3, 2, 3), np.float32)
convolved = tf.nn.conv2d(source, weights, [1, 1, 1, 1], "SAME", name="conv")
mixed = tf.add(convolved[:, :, :, 0:1] * convolved[:, :, :, 1:2], convolved, name="mixed")
last = tf.identity(convolved[:, :, :, 2], name="last")
values = random.standard_normal((1, 44, 152, 2), np.float32)
expected = tf.Session().run([mixed, last], {source: values})
model = uff.from_tensorflow(tf.get_default_graph(), ["mixed", "last"])


class Recorder(trt.ILogger):
    text = ""

    def log(self, severity, message):
        self.text += message + "\n"


for order, given in (
    (trt.UffInputOrder.NHWC, values),
    (trt.UffInputOrder.NCHW, values.transpose(0, 3, 1, 2)),
):
    logger = Recorder()
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.UffParser()
    parser.register_input("image", given.shape[1:], order)
    parser.register_output("mixed")
    parser.register_output("last")
    assert parser.parse_buffer(model, network)
    assert network.get_output(1).shape == (44, 152, 1)
    assert any("conv" in line and "44, 152, 3]" in line for line in logger.text.splitlines())

    engine = builder.build_cuda_engine(network)
    inputs, outputs, bindings, stream = common.allocate_buffers(engine)
    np.copyto(inputs[0].host, given.ravel())
    results = common.do_inference(
        engine.create_execution_context(), bindings, inputs, outputs, stream
    )
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted.ravel(), atol=1e-4)
