"""A Split of [3, 6] into three: as TensorFlow's op, and then as a plugin's node."""

import common
import graphsurgeon as gs
import numpy as np
import tensorflow as tf
import tensorrt as trt
import uff

import tenon

source = tf.placeholder(tf.float32, [3, 6], name="input")
parts = tf.split(source, 3, axis=1, name="output")
values = np.arange(18, dtype=np.float32).reshape(3, 6)
expected = tf.Session().run(parts, {source: values})


def check(model):
    builder = trt.Builder(trt.Logger())
    network = builder.create_network()
    parser = trt.UffParser()
    parser.register_input("input", (3, 6))
    parser.register_output("output")
    assert parser.parse_buffer(model, network)
    engine = builder.build_cuda_engine(network)
    assert list(engine) == ["input", "output", "output_1", "output_2"]
    inputs, outputs, bindings, stream = common.allocate_buffers(engine)
    np.copyto(inputs[0].host, values.ravel())
    found = common.do_inference(
        engine.create_execution_context(), bindings, inputs, outputs, stream
    )
    np.testing.assert_array_equal(np.reshape(found, (3, 3, 2)), expected)


check(uff.from_tensorflow(tf.get_default_graph(), output_nodes=["output"]))


@tenon.plugin.register("Thirds")
class Thirds:
    def __init__(self, attributes):
        self.count = attributes["num_split"]
        assert type(self.count) is int

    def infer(self, inputs):
        rows, columns = inputs[0].shape
        return [(inputs[0].dtype, (rows, columns // self.count))] * self.count

    def run_cpu(self, inputs, outputs):
        for output, part in zip(outputs, np.hsplit(inputs[0], self.count), strict=True):
            output[...] = part


graph = gs.DynamicGraph(tf.get_default_graph())
graph.collapse_namespaces({"output": gs.create_plugin_node("output", op="Thirds", num_split=3)})
check(uff.from_tensorflow(graph, output_nodes=["output"]))
