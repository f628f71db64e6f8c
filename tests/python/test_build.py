"""What a build takes, and how it reports."""

import logging
import os
import signal
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from conftest import DIGITS, engine_of, node, placeholder

import tenon

MODEL = DIGITS / "model.pb"
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.asarray(expected), rtol=1e-4, atol=1e-5, strict=True)


def test_a_graph_comes_in_every_form(images):
    graph_def = tf.compat.v1.GraphDef.FromString(MODEL.read_bytes())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        expected = tf.compat.v1.Session().run("probabilities:0", {"image:0": images})
    content = MODEL.read_bytes()
    for source in MODEL, str(MODEL), content, bytearray(content), graph_def, graph:
        assert_close(tenon.build(source, tune=0).run(images)["probabilities"], expected)
    assert_close(
        tenon.build(tenon.Model.load(MODEL), tune=0).run(images)["probabilities"], expected
    )


def test_an_onnx_model_proto():
    onnx = pytest.importorskip("onnx")
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "graph (float[N, 2] x) => (float[N, 2] y) {y = Relu(x)}"
    )
    assert isinstance(model, onnx.ModelProto)
    assert tenon.build(model, tune=0).run([[-1, 2]])["y"].tolist() == [[0, 2]]


def test_a_function_with_variables():
    weights = tf.Variable(noise(4, 3))
    offset = tf.constant(noise(3))

    def layer(x, scale):
        return {"y": tf.nn.relu(x @ weights + offset) * scale, "total": tf.reduce_sum(x)}

    inputs = {"x": noise(5, 4), "scale": np.float32(2)}
    specs = [tf.TensorSpec([None, 4]), tf.TensorSpec([])]
    for engine in (
        tenon.build(tf.function(layer, input_signature=specs), tune=0),
        tenon.build(tf.function(layer).get_concrete_function(*specs), tune=0),
        tenon.build(tf.function(layer), samples={"x": noise(2, 4), "scale": 1.0}, tune=0),
    ):
        results = engine.run(inputs)
        for name, expected in layer(**inputs).items():
            assert_close(results[name], expected)
    with pytest.raises(tenon.ModelError, match="does not declare its inputs"):
        tenon.build(tf.function(layer))


def test_nested_results_are_numbered():
    scale = tf.Variable(3.0)
    function = tf.function(lambda x: {"boxes": [x * scale, -x], "score": x + 1})
    results = tenon.build(function, shapes={"x": [1]}, tune=0).run({"x": [2]})
    assert results == {"boxes_0": 6, "boxes_1": -2, "score": 3}


def test_failures_of_a_traced_model_are_model_errors():
    with pytest.raises(tenon.ModelError, match="cannot trace"):
        tenon.build(tf.function(lambda x: -x), shapes={"other": [1]})
    with pytest.raises(tenon.ModelError, match=r"^the output 'other'"):
        tenon.build(tf.function(lambda x: -x), shapes={"x": [1]}, outputs="other")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_functional_keras_model_keeps_its_names(library):
    layers = library.layers
    image = library.Input((8, 8, 3), name="image")
    steps = library.Input((None, 4), name="steps")
    seen = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Conv2D(5, 3)(image)))
    both = layers.Concatenate()([layers.Flatten()(seen), layers.LSTM(6)(steps)])
    heads = [layers.Dense(2, name="second")(both), layers.Dense(3, name="first")(both)]
    model = library.Model([steps, image], heads)
    inputs = {"steps": noise(2, 7, 4), "image": noise(2, 8, 8, 3)}
    results = tenon.build(model, tune=0).run(inputs)
    second, first = model(list(inputs.values()))
    assert_close(results["first"], first)
    assert_close(results["second"], second)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_sequential_and_subclassed_keras_models(library):
    class Twice(library.Model):
        def __init__(self):
            super().__init__()
            self.dense = library.layers.Dense(4)

        def call(self, x):
            return self.dense(self.dense(x))

    x = noise(3, 4)
    sequential = library.Sequential([library.Input((4,)), library.layers.Dense(2)])
    for model, samples in (sequential, None), (Twice(), {"x": x[:1]}):
        expected = model(x)
        (found,) = tenon.build(model, samples=samples, tune=0).run(x).values()
        assert_close(found, expected)


def test_shapes_make_plans():
    shapes = [{"image": (2, 8, 8, 1)}, {"image": np.array([5, 8, 8, 1])}]
    engine = tenon.build(MODEL, shapes=shapes, tune=0)
    assert [plan.inputs[0].shape[0] for plan in engine.plans] == [2, 5]
    with pytest.raises(TypeError, match="no shape for 'image'"):
        tenon.build(MODEL, shapes={"image": [None, 8, 8, 1]})


def test_options_name_their_tensors():
    with pytest.raises(TypeError, match="`shapes` must be a dict"):
        tenon.build(MODEL, shapes=[1, 8, 8, 1])
    with pytest.raises(TypeError, match="`samples` must be a dict"):
        tenon.build(MODEL, samples=noise(1, 8, 8, 1))
    with pytest.raises(tenon.ModelError, match=r"input 'image'.*no array"):
        tenon.build(MODEL, samples={"image": "text"})


def test_errors_have_their_types(tmp_path):
    with pytest.raises(tenon.ModelError, match="cannot open"):
        tenon.build(tmp_path / "missing.pb")
    with pytest.raises(tenon.ModelError, match="a list is no model"):
        tenon.build([1])
    with pytest.raises(tenon.ModelError, match=r"Unheard[\s\S]*\\xff|\\xff[\s\S]*Unheard"):
        engine_of(placeholder("x"), node(r"y\377", "Unheard", "x"))
    with pytest.raises(tenon.ModelError, match="'fp4' is no precision"):
        tenon.build(MODEL, precision="fp4")
    with pytest.raises(tenon.EngineFileError, match="not a Tenon engine"):
        tenon.load(MODEL)
    with pytest.raises(tenon.EngineFileError, match="cannot write"):
        tenon.build(MODEL, tune=0).save(tmp_path / "no" / "folder")
    for device in "cuda:99", "tpu":
        with pytest.raises(tenon.DeviceError):
            tenon.build(MODEL, device=device)


def test_logs_go_to_logging(caplog):
    tenon.build(MODEL, tune=0)
    assert not caplog.records
    with caplog.at_level(logging.INFO, "tenon"):
        engine_of(placeholder("x"), node("100%s", "Neg", "x"), shapes={"x": [2, 2]})
    assert any("100%s" in record.getMessage() for record in caplog.records)


def test_ctrl_c_ends_a_build(tmp_path):
    model = keras.applications.MobileNet(weights=None)
    model.export(tmp_path, verbose=False)
    loaded = tenon.Model.load(tmp_path)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as interruption:
        tenon.build(
            loaded, shapes={model.input.name: [64, 224, 224, 3]}, tune=600, cache=tmp_path / "c"
        )
        time.sleep(5)
    # It came from within the build, which therefore kept no timings.
    assert interruption.traceback[-1].name == "build"
    assert not list((tmp_path / "c").rglob("*"))
