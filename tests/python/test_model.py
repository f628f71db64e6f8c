"""Surgery, and networks that are defined op by op."""

import numpy as np
import pytest
import tensorflow as tf
from conftest import DIGITS

import tenon
from tenon import Node

X = np.arange(-4, 4, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def model():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [1, 4], "x")
        scale = tf.compat.v1.placeholder(tf.float32, [], "scale")
        with tf.name_scope("leaky"):
            bent = tf.maximum(x, x * 0.5)
        tf.multiply(tf.reshape(bent, [1, 2, 2]), scale, "y")
    return tenon.Model.parse(graph.as_graph_def().SerializeToString())


def test_edits_give_a_model_that_tensorflow_runs(model, tmp_path):
    original = model.copy()
    assert model.collapse("leaky", Node("bent", "Abs", attributes={"T": np.float32})) == [
        "leaky/Maximum"
    ]
    model.add(Node("negated", "Neg", ["bent"], {"T": tf.float32}))
    model.rewire("bent", "negated")
    model.pin("scale", 3.0)
    model.free_batch()
    model.rename("y", "result")
    model.save(tmp_path / "edited.pb")

    expected = -3 * np.abs(X).reshape(2, 2, 2)
    np.testing.assert_array_equal(tenon.build(model, tune=0).run(X)["result"], expected)
    with tf.Graph().as_default():
        graph_def = tf.compat.v1.GraphDef.FromString((tmp_path / "edited.pb").read_bytes())
        tf.import_graph_def(graph_def, name="")
        np.testing.assert_array_equal(tf.compat.v1.Session().run("result:0", {"x:0": X}), expected)
    assert original.inputs == ["x", "scale"]


def test_looking(model):
    assert model.find_by_op("Maximum") == ["leaky/Maximum"]
    assert model.find_by_name("leaky/m*") == ["leaky/mul/y", "leaky/mul"]
    assert model.readers_of("scale") == model.outputs == ["y"]
    assert model["x"].attributes == {"dtype": "float32", "shape": tenon.DeclaredShape((1, 4))}
    assert model.infer().outputs == [("y", "float32", (1, 2, 2))]
    with pytest.raises(tenon.ModelError, match="absent"):
        model["absent"]


def test_attributes_keep_their_kinds(model):
    values = {
        "i": 3,
        "f": 0.5,
        "b": True,
        "s": "float32",
        "raw": b"\xff",
        "t": tenon.DataType("int8"),
        "shape": tenon.DeclaredShape(None),
        "is": [1, 2],
        "fs": [0.5],
        "bs": [False],
        "ss": ["a"],
    }
    model.add(Node("n", "Op", attributes=values | {"tensor": X}))
    found = model["n"].attributes
    found["tensor"][...] = 0
    np.testing.assert_array_equal(model["n"].attributes["tensor"], X, strict=True)
    del found["tensor"]
    assert {key: (type(value), repr(value)) for key, value in found.items()} == {
        key: (type(value), repr(value)) for key, value in values.items()
    }
    with pytest.raises(TypeError, match="cannot mix"):
        model.add(Node("m", "Op", attributes={"a": [1, "b"]}))


@pytest.mark.parametrize("format", ["pb", "pbtxt", "uff", "uff.txt"])
def test_each_format_reads_back(format, digits, images):
    content = tenon.Model.load(DIGITS / "model.pb").serialize(format)
    found = tenon.build(content, tune=0).run(images)["probabilities"]
    np.testing.assert_allclose(found, digits.run(images)["probabilities"], atol=1e-5)


def test_a_network():
    network = tenon.Network()
    image = network.input("image", "float32", [-1, 2, 4, 1])
    edges = network.convolution(
        image, network.constant([[[[-1]], [[1]]]], "float32"), tenon.Window(strides=[1, 2])
    )
    assert (edges.dtype, edges.shape) == ("float32", (-1, 2, 2, 1))
    network.output("total", network.reduce("add", edges, [1, 2, 3]))
    assert tenon.build(network, tune=0).run(X[None, :, :, None] ** 2)["total"] == [-7 - 3 + 1 + 5]
    with pytest.raises(tenon.ModelError):
        network.matmul(image, image)
