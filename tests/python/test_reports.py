import math

import numpy as np
import pytest
from conftest import DEVICE, DIGITS, node, placeholder

import tenon

X = np.float32([[1, -2, 3]])


def model_of(op):
    nodes = [
        placeholder("x", shape=(-1, 3)),
        node("middle", op, "x"),
        node("y", "Square", "middle"),
    ]
    return "\n".join(nodes).encode()


def test_verifies_a_model_and_an_engine(digits, images):
    report = tenon.verify(DIGITS / "model.pb", device=DEVICE, tune=0)
    assert report
    assert report.made_up_inputs == ["image"]
    report = tenon.verify(digits, {"image": images[:3]})
    assert report.fault is None
    assert report.tensors[0].name == "probabilities"
    assert report.tensors[0].error < 1e-5


def test_names_the_first_tensor_that_is_not_as_expected():
    expected = {"middle": np.abs(X), "y": X[0]}
    report = tenon.verify(model_of("Neg"), {"x": X}, expected=expected, device=DEVICE, tune=0)
    assert not report
    assert report.tensors[0] == tenon.TensorCheck("y", math.inf, True, True)
    assert (report.fault.cause, report.fault.nodes) == ("import", ["middle"])
    assert "first wrong node: middle" in str(report)


def test_inspects_a_model_that_cannot_be_built():
    report = tenon.inspect(model_of("Mystery"))
    assert report.inputs == {"x": "f32[$x_0, 3]"}
    assert report.outputs == {"y": ""}
    assert report.unsupported == {"Mystery": ["middle"]}
    assert "Mystery" in report.failure
    assert "Chris Pettitt" in report.html()


def test_inspects_an_engine():
    engine = tenon.build(model_of("Neg"), device=DEVICE, tune=0)
    _, kernel, _ = tenon.inspect(engine).nodes
    assert sorted(kernel["sources"]) == ["middle", "y"]
    with pytest.raises(TypeError, match="`shapes` applies to a model"):
        tenon.inspect(engine, shapes={"x": [2, 3]})
