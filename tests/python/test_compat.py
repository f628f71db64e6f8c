"""Scripts that were written for TensorRT. Each compares its answers with TensorFlow's."""

import functools
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import DIGITS, ROOT, output_of, run_python

import tenon
from tenon.compat import _pycuda, common, uff
from tenon.compat import graphsurgeon as gs
from tenon.compat import tensorrt as trt

SSD = ROOT.parent / "shared/cases/detectors/ssd_mobilenet_v1_3_classes"


@pytest.mark.parametrize(
    "script",
    sorted(Path(__file__).with_name("old_scripts").glob("*.py")),
    ids=lambda path: path.stem,
)
def test_an_old_script(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python("-m", "tenon.compat", script)


@pytest.fixture
def untuned(monkeypatch):
    monkeypatch.setattr(tenon, "build", functools.partial(tenon.build, tune=0))


def infer(engine, batch):
    inputs, outputs, bindings, stream = common.allocate_buffers(engine)
    inputs[0].host[:] = batch.ravel()
    context = engine.create_execution_context()
    return common.do_inference(context, bindings, inputs, outputs, stream, len(batch))


@pytest.mark.skipif(not SSD.exists(), reason="needs the shared cases")
def test_an_ssd_is_put_on_the_stock_plugins(tmp_path, untuned):
    frozen, converted = SSD / "frozen_inference_graph.pb", tmp_path / "ssd.uff"
    command = [Path(sys.executable).with_name("tenon"), "convert", frozen, "-O", "NMS"]
    output_of(*command, "-p", ROOT / "examples" / "ssd_config.py", "-o", converted)
    with tf.Graph().as_default():
        tf.import_graph_def(gs.StaticGraph(frozen).as_graph_def(), name="")
        names = ["Preprocessor/sub:0", "Postprocessor/ExpandDims_1:0", "Postprocessor/Slice:0"]
        feed = {"image_tensor:0": np.load(SSD / "in0.npy")}
        images, boxes, scores = tf.compat.v1.Session().run(names, feed)
    # The plugin clips its boxes after suppression, as this op does and the exported graph does not.
    boxes, scores, classes, counts = tf.image.combined_non_max_suppression(
        boxes, scores, 100, 100, 0.6, 0.3
    )

    assert tenon.Model.load(converted).find_by_op("NMS_TRT") == ["NMS"]
    builder = trt.Builder(trt.Logger())
    builder.max_batch_size = 2
    network, parser = builder.create_network(), trt.UffParser()
    parser.register_input("Input", (3, 300, 300))
    parser.register_output("MarkOutput_0")
    assert parser.parse(converted, network)
    rows, kept = infer(builder.build_cuda_engine(network), images.transpose(0, 3, 1, 2))
    rows = rows.reshape(2, 1, 100, 7)
    assert kept.ravel().tolist() == counts.numpy().tolist()
    for image, count in enumerate(counts):
        assert count > 5
        found = rows[image, 0, :count]
        np.testing.assert_array_equal(found[:, 1], classes[image, :count] + 1)
        np.testing.assert_allclose(found[:, 2], scores[image, :count], atol=1e-4)
        np.testing.assert_allclose(found[:, [4, 3, 6, 5]], boxes[image, :count], atol=3e-4)


def test_an_argmax_has_four_bytes(untuned):
    with tf.Graph().as_default() as graph:
        tf.argmax(tf.compat.v1.placeholder(tf.float32, [1, 4], "x"), 1, name="y")
    builder, parser = trt.Builder(trt.Logger()), trt.UffParser()
    builder.max_batch_size = 2
    network = builder.create_network()
    parser.register_input("x", (4, 1, 1))
    assert parser.parse_buffer(uff.from_tensorflow(graph), network)
    [found] = infer(builder.build_cuda_engine(network), np.eye(4)[[3, 1]])
    np.testing.assert_array_equal(found, np.int32([3, 1]), strict=True)


class Calibrator(trt.IInt8EntropyCalibrator2):
    def __init__(self, batches, cache=None):
        super().__init__()
        self.batches, self.cache = list(batches), cache
        self.memory = _pycuda.mem_alloc(batches[0].nbytes)

    def get_batch_size(self):
        return 8

    def get_batch(self, names):
        assert names == ["x"]
        if not self.batches:
            return None
        _pycuda.memcpy_htod(self.memory, self.batches.pop())
        return [int(self.memory)]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = cache


def test_a_calibrator_gives_batches_once_and_then_its_cache(untuned):
    random = np.random.default_rng(1)
    weights = np.float32(random.normal(size=(32, 32)))
    batches = np.float32(random.uniform(-3, 3, (4, 8, 32)))
    with tf.Graph().as_default() as graph:
        tf.matmul(tf.compat.v1.placeholder(tf.float32, [None, 32], "x"), weights, name="y")

    def build_with(calibrator):
        builder, parser = trt.Builder(trt.Logger()), trt.UffParser()
        builder.max_batch_size = 2
        builder.int8_mode, builder.int8_calibrator = True, calibrator
        network = builder.create_network()
        parser.register_input("x", (32, 1, 1))
        assert parser.parse_buffer(uff.from_tensorflow(graph), network)
        [found] = infer(builder.build_cuda_engine(network), batches[0, :2])
        right = (batches[0, :2] @ weights).ravel()
        assert np.linalg.norm(found - right) < 0.03 * np.linalg.norm(right)

    build_with(first := Calibrator(batches))
    assert not first.batches
    [scale] = [line.rpartition(b": ")[2] for line in first.cache.splitlines()[1:]]
    assert 127 * np.uint32(int(scale, 16)).view(np.float32) == pytest.approx(3, abs=0.05)
    build_with(second := Calibrator(batches, first.cache))
    assert len(second.batches) == 4


def test_a_loop_comes_back_from_uff_as_tensorflow_runs_it():
    with tf.Graph().as_default() as graph:
        tf.compat.v1.disable_control_flow_v2()
        x = tf.compat.v1.placeholder(tf.float32, [2, 3], "x")
        tf.identity(tf.map_fn(tf.reduce_sum, x), "y")
        tf.compat.v1.enable_control_flow_v2()
    content = tenon.Model.parse(uff.from_tensorflow(graph, ["y"])).serialize("pb")
    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(content), name="")
        assert tf.compat.v1.Session().run("y:0", {"x:0": np.tri(2, 3)}).tolist() == [1, 2]


def test_a_preprocessor_sees_no_asserts(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        with tf.control_dependencies([tf.raw_ops.Assert(condition=x > 0, data=[x])]):
            tf.negative(x, "y")
    source, config = tmp_path / "model.pb", tmp_path / "config.py"
    gs.StaticGraph(graph).write(source)
    config.write_text("def preprocess(graph): print([node.name for node in graph])")
    command = [Path(sys.executable).with_name("tenon"), "convert", source, "-q", "-p", config]
    assert output_of(*command) == "['x', 'y']\n"


def graph_of(**inputs):
    graph = gs.DynamicGraph()
    graph.add(
        [gs.create_node(name.replace("_", "/"), "Op", inputs=own) for name, own in inputs.items()]
    )
    return graph


def wiring(graph):
    return {node.name: list(node.input) for node in graph}


def test_collapsing_follows_the_file_and_the_longest_key():
    graph = graph_of(
        x=[],
        y=[],
        a_p=["y"],
        a_q=["a/p", "x", "y"],
        a_in_r=["a/q"],
        a1=["a/p", "x", "a/q", "a/in/r"],
        z=["x:0"],
    )
    graph.collapse_namespaces(
        {"a": gs.create_node("A"), "a/in": gs.create_node("B"), "x": gs.create_node("X")}
    )
    assert wiring(graph) == {
        "y": [],
        "a1": ["A", "X", "B"],
        "z": ["x:0"],
        "A": ["y", "X"],
        "B": ["A"],
        "X": [],
    }


def test_removing_and_forwarding():
    graph = graph_of(x=[], w=[], both=["x", "w"], user=["both:0", "x", "^both"])
    graph.forward_inputs("both")
    assert wiring(graph)["user"] == ["x", "w", "x", "^x", "^w"]
    graph = graph_of(x=[], w=[], both=["x", "w"], user=["both:0", "x"])
    graph.remove("both", remove_exclusive_dependencies=True)
    assert wiring(graph) == {"x": [], "user": ["x"]}
    graph.add(gs.create_node("w"))
    graph.connect("w", "user")
    graph.sort("user", ["w"])
    assert wiring(graph)["user"] == ["w", "x"]
    graph.disconnect("x", "user")
    assert [node.name for node in graph.node_outputs["w"]] == ["user"]
    assert "x" not in graph.node_outputs


def test_finders_and_attributes(tmp_path):
    graph = graph_of(a_conv=[], a_conv1=["a/conv"], b_conv=["a/conv1"])
    assert [node.name for node in graph.find_nodes_by_name("conv")] == ["a/conv", "b/conv"]
    assert [node.name for node in graph.find_nodes_by_path("a/.*")] == ["a/conv", "a/conv1"]
    assert [len(chain) for chain in graph.find_node_chains_by_op(["Op"] * 3)] == [3]
    node = gs.create_plugin_node(
        "p", count=2, scale=0.5, mode="m", sizes=[1], mix=[1, 0.5], shape=[-1, 2]
    )
    assert set(node.attr) == {
        "count_u_int",
        "scale_u_float",
        "mode_u_str",
        "sizes_u_ilist",
        "mix_u_flist",
        "shape",
    }
    assert gs.shape(node) == (-1, 2)
    assert gs.extract_numpy_array(gs.create_node("c", value=np.eye(2))).tolist() == [1, 0, 0, 1]
    with pytest.raises(TypeError):
        gs.create_node("p", sizes=(1, 2))
    graph.write_tensorboard(tmp_path)
    assert list(tmp_path.glob("events.*"))


def test_the_converters_options(capsys):
    path = DIGITS / "model.pb"
    assert uff.from_tensorflow(path, list_nodes=True) is None
    assert '"probabilities"' in capsys.readouterr().out.splitlines()[-1]
    content, inputs, outputs = uff.from_tensorflow_frozen_model(path, [-1], return_graph_info=True)
    assert [node.name for node in inputs + outputs] == ["image", "probabilities"]
    assert tenon.Model.parse(content).outputs == ["probabilities"]
    logits = outputs[0].input[0]
    cut = uff.from_tensorflow(path, input_node=[f"{logits},logits,float32,1,10"], quiet=True)
    assert tenon.Model.parse(cut).infer().inputs == [("logits", "float32", (1, 10))]
    with pytest.raises(uff.model.exceptions.UffException, match="absent"):
        uff.from_tensorflow(path, ["absent"])


def test_failures_go_to_the_logger(capsys, tmp_path):
    logger = trt.Logger()
    builder = trt.Builder(logger)
    network = builder.create_network()
    assert not trt.UffParser().parse(tmp_path / "absent.uff", network)
    assert not trt.UffParser().parse(DIGITS / "model.pb", network)
    assert builder.build_cuda_engine(network) is None
    assert trt.Runtime(logger).deserialize_cuda_engine(b"ftrt" * 9) is None
    printed = capsys.readouterr().err
    for cause in "cannot open", "not registered", "network is empty", "not a Tenon engine":
        assert cause in printed
