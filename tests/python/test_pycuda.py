"""PyCUDA's buffers as bindings. These need no TensorFlow, which a GPU's machine may lack."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from conftest import DEVICE, run_python

import tenon
from tenon.compat import tensorrt as trt


def test_buffers_and_streams_in_any_context():
    script = Path(__file__).with_name("pycuda_buffers.py")
    printed = run_python("-m", "tenon.compat", script)
    is_real = DEVICE != "cpu" and PathFinder.find_spec("pycuda") is not None
    assert ("right with pycuda.driver on cuda" if is_real else "right") in printed


def test_a_pycuda_that_fails_is_replaced_aloud(tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda" / "__init__.py").touch()
    (tmp_path / "pycuda" / "driver.py").write_text("raise ImportError('no libcuda')")
    script = tmp_path / "script.py"
    script.write_text("import sys; sys.stderr = sys.stdout; import pycuda.autoinit")
    assert "no libcuda" in run_python("-m", "tenon.compat", script)


def test_an_engine_on_the_cpu_copies_the_buffers_of_a_gpu(digits, images, monkeypatch):
    """As on a card that PyCUDA supports and Tenon does not. The addresses are not the host's."""
    memory = {16: images[:2]}
    driver = SimpleNamespace(
        Context=SimpleNamespace(get_current=object, synchronize=lambda: None),
        memcpy_dtoh=lambda target, address: np.copyto(target, memory[address]),
        memcpy_htod=memory.__setitem__,
    )
    monkeypatch.setitem(sys.modules, "pycuda.driver", driver)
    engine = trt.ICudaEngine(tenon.loads(digits.dumps(), device="cpu"), trt.Logger())
    assert engine.create_execution_context().execute(2, [16, 32])
    np.testing.assert_allclose(memory[32], digits.run(images[:2])["probabilities"], atol=1e-5)
