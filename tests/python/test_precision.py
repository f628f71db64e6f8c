"""Reduced precision. The right values are numpy's, TensorFlow's and ONNX Runtime's."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import DEVICE, DIGITS

import tenon
from tenon.compat._calibration import IInt8Calibrator, read_samples

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.uniform(-1, 2, (64, 32)))
WEIGHTS = np.float32(RANDOM.normal(size=(32, 48)))


def error_of(found, right):
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def ranges_in(engine):
    lines = engine.precision_report.calibration_cache.decode().splitlines()[1:]
    return [127 * np.uint32(int(line.split()[-1], 16)).view(np.float32) for line in lines]


def in_int8(model, **options):
    return tenon.build(model, device=DEVICE, precision="int8", tune=0, **options)


def onnx_model(body, **constants):
    onnx = pytest.importorskip("onnx")
    parser = pytest.importorskip("onnx.parser")
    model = parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19]>
        layer (float[N, 32] x) => (float[N, 48] y) {{ {body} }}"""
    )
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def test_a_model_with_q_and_dq_nodes_needs_no_samples():
    runtime = pytest.importorskip("onnxruntime")
    model = onnx_model(
        """q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
           w = DequantizeLinear<axis = 1>(whole, steps)  y = MatMul(d, w)""",
        step=np.float32(0.0125),
        zero=np.uint8(85),
        whole=np.int8(WEIGHTS * 30),
        steps=np.float32(RANDOM.uniform(0.01, 0.1, 48)),
    )
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [right] = runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})
    engine = in_int8(model)
    assert error_of(engine.run(X)["y"], right) < 1e-3
    assert ranges_in(engine) == pytest.approx([170 * 0.0125])
    assert engine.precision_report.made_up_inputs == ["x"]


def test_a_model_with_fake_quantization_needs_none_either():
    tf = pytest.importorskip("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec([None, 32], name="x")])
    def layer(x):
        weights = tf.quantization.fake_quant_with_min_max_args(WEIGHTS, -4, 4, narrow_range=True)
        return tf.quantization.fake_quant_with_min_max_args(x, -1, 2) @ weights

    engine = in_int8(layer)
    assert error_of(engine.run(X)["output_0"], layer(X)) < 1e-3
    assert ranges_in(engine) == pytest.approx([2])


def test_a_calibration_cache_names_onnx_tensors(tmp_path):
    model = onnx_model("hidden = Relu(x)  y = MatMul(hidden, w)", w=WEIGHTS)
    with pytest.raises(tenon.ModelError, match="INT8 needs the ranges"):
        in_int8(model)
    with pytest.raises(tenon.ModelError, match="names none of those"):
        in_int8(model, calibration=b"other:2")
    (tmp_path / "cache").write_text("x:2\nhidden:2\nother:5\n")
    engine = in_int8(model, calibration=tmp_path / "cache")
    assert error_of(engine.run(X)["y"], np.maximum(X, 0) @ WEIGHTS) < 0.03
    assert ranges_in(engine) == pytest.approx([2])
    assert "3 ranges, 1 are" in str(engine.precision_report)


def test_a_pool_after_a_layer_leaves_the_range_of_its_input():
    body = """image = Reshape(x, image_shape)
        layer = Conv(image, w)
        means = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(layer)
        y = Reshape(means, flat_shape)"""
    weights = WEIGHTS.T.reshape(48, 32, 1, 1)
    model = onnx_model(body, w=weights, image_shape=[-1, 32, 2, 2], flat_shape=[-1, 48])
    engine = in_int8(model, samples={"x": X})
    assert ranges_in(engine) == pytest.approx([np.abs(X).max()], rel=0.02)


def test_a_channel_that_dwarfs_the_others_keeps_its_layer_wide():
    gains = np.float32([500] + [1] * 31)
    model = onnx_model("y = MatMul(x, w)", w=WEIGHTS / gains[:, None])
    engine = in_int8(model, samples=[{"x": X[:32] * gains}, {"x": X[32:] * gains}])
    report = engine.precision_report
    assert (report.samples, report.int8_layers) == (2, 0)
    assert "in int8 it alone gives" in report.widened[0].reason
    assert error_of(engine.run(X * gains)["y"], X @ WEIGHTS) < 0.03
    assert tenon.loads(engine.dumps()).precision_report == report


def test_rounding_that_breaks_a_shape_keeps_its_layer_wide():
    count = np.count_nonzero(X @ WEIGHTS > 1)
    model = onnx_model(
        """p = MatMul(x, w)  flat = Reshape(p, any)  large = Greater(flat, one)
           kept = Compress(flat, large)  fixed = Reshape(kept, count)
           top = ReduceMax(fixed)  y = Add(p, top)""",
        w=WEIGHTS,
        any=[-1],
        one=np.float32(1),
        count=[count],
    )
    [layer] = in_int8(model, samples=[{"x": X}]).precision_report.widened
    assert "an error of about inf" in layer.reason


def test_the_command_reads_a_folder_of_samples(tmp_path, images):
    (tmp_path / "set" / ".ipynb_checkpoints").mkdir(parents=True)
    np.save(tmp_path / "set" / ".ipynb_checkpoints" / "old.npy", images[:1])
    np.save(tmp_path / "set" / "image.npy", images[:5])
    np.save(tmp_path / "one.npy", images[5:])
    (tmp_path / "._one.npy").write_text("what macOS leaves")
    command = [Path(sys.executable).with_name("tenon"), "build", DIGITS / "model.pb"]
    command += ["-o", tmp_path / "engine", "--precision", "int8", "--tune", "0", "--device", DEVICE]
    printed = subprocess.check_output([*command, "--samples", tmp_path], text=True)
    assert "image=355x8x8x1" in printed
    assert "int8 was checked against fp32 on 2 samples. The budget is 0.03." in printed
    refusal = subprocess.run([*command, "--samples", tmp_path / "none"], capture_output=True)
    assert refusal.returncode == 1
    assert b"cannot read the samples" in refusal.stderr


@pytest.mark.skipif(DEVICE == "cpu", reason="reads a GPU's memory")
def test_an_old_calibrators_batches_come_from_the_gpu():
    batch = pytest.importorskip("torch").tensor(X[:2]).cuda()
    addresses = iter([[batch.data_ptr()], None])
    calibrator = IInt8Calibrator()
    calibrator.get_batch_size = lambda: 2
    calibrator.get_batch = lambda _: next(addresses)
    samples = read_samples(calibrator, {"x": ((32,), "float32")})
    np.testing.assert_array_equal([sample["x"] for sample in samples], X[:2, None], strict=True)
