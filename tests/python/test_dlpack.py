"""Runs on other libraries' tensors. With TENON_TEST_DEVICE=cuda, they are on the GPU."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import DEVICE, ROOT, engine_of, node, placeholder, run_python

import tenon

X = np.arange(12, dtype=np.float32).reshape(3, 4)
on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@pytest.fixture(scope="module")
def difference():
    return engine_of(placeholder("a"), placeholder("b"), node("y", "Sub", "a", "b"))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def test_torch_tensors_go_in_and_come_out(torch, difference):
    x = torch.tensor(X, device=DEVICE)
    shifted = torch.cat([x.ravel()[:1], x.ravel()])[1:].view(3, 4)
    for given in x, x.T.contiguous().T, shifted, torch.nn.Parameter(x):
        for other in torch.ones_like(x), np.ones((3, 4)):
            result = difference.run({"a": given, "b": other})["y"]
            assert (type(result), result.device) == (torch.Tensor, x.device)
            assert torch.equal(result, x - 1)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)])
def test_torch_outputs_are_dense_and_outlive_their_engine(torch, shape):
    x = torch.rand(shape, device=DEVICE)
    negate = engine_of(placeholder("x", shape=list(shape)), node("y", "Neg", "x"))
    result = negate.run(x)["y"]
    del negate
    assert result.is_contiguous()
    assert torch.equal(result.add_(x), torch.zeros_like(x))


def test_torch_has_bfloat16_and_sizes_from_data(torch):
    x = torch.tensor(X, device=DEVICE)
    negate = engine_of(placeholder("x", "BFLOAT16"), node("y", "Neg", "x"))
    assert torch.equal(negate.run(x.bfloat16())["y"], -x.bfloat16())
    where = engine_of(placeholder("x", "BOOL"), node("y", "Where", "x"))
    assert torch.equal(where.run(x > 8)["y"], torch.argwhere(x > 8))


def test_torch_tensors_whose_memory_is_not_their_value(torch):
    negate = engine_of(placeholder("x", shape=[-1]), node("y", "Neg", "x"))
    put_off = torch.tensor([1 + 2j], device=DEVICE).conj().imag
    assert negate.run(put_off)["y"].tolist() == [2]
    with pytest.raises(tenon.InputError, match=r"input 'x'.*cannot share"):
        negate.run(torch.ones(3, device=DEVICE).to_sparse())
    with torch._subclasses.FakeTensorMode(), pytest.raises(tenon.InputError, match="FakeTensor"):
        negate.run(torch.ones(3))


def test_a_torch_tensor_is_a_sample_and_a_target(torch):
    x = torch.tensor(X, device=DEVICE, requires_grad=True)
    engine = engine_of(placeholder("x"), node("y", "Neg", "x"), samples={"x": x})
    target = torch.zeros(3, 4, device=DEVICE)
    assert engine.run(x, out={"y": target})["y"] is target
    assert torch.equal(target, -x)


@on_gpu
def test_a_run_takes_its_place_on_torchs_stream_and_copies_nothing(torch, difference):
    x = torch.zeros(1024, 1024, device=DEVICE)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # PyTorch loads a kernel on its first use, which may wait for the stream.
        difference.run({"a": x + 3, "b": x})
        torch.cuda.synchronize()
        with torch.profiler.profile() as profile:
            torch.cuda._sleep(500_000_000)
            late = x + 3
            result = difference.run({"a": late, "b": x})["y"]
            was_queued = not stream.query()
            torch.cuda.synchronize()
    assert was_queued
    assert bool((result == 3).all())
    assert not [event.name for event in profile.events() if "memcpy" in event.name.lower()]


class Foreign:
    """A tensor of a library that has only the DLPack protocol."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


def delayed(torch, tensor):
    """A copy that is not ready until the current stream has idled for a while."""
    torch.cuda._sleep(200_000_000)
    return tensor.clone()


@on_gpu
def test_other_libraries_tensors_are_ordered_with_torchs(torch, difference):
    x = torch.tensor(X, device=DEVICE)
    difference.run({"a": x, "b": x})
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        made = difference.run({"a": Foreign(delayed(torch, 3 * x)), "b": Foreign(x)})["y"]
        assert torch.equal(torch.from_dlpack(made), 2 * x)

        inputs = {"a": Foreign(5 * x), "b": Foreign(x)}
        target = delayed(torch, x)
        difference.run(inputs, out={"y": target})
        assert torch.equal(target, 4 * x)

        difference.run({"a": delayed(torch, 7 * x), "b": x}, out={"y": Foreign(target)})
        assert stream.query()
        assert torch.equal(target, 6 * x)

        inputs["a"] = Foreign(delayed(torch, 9 * x))
        difference.run(inputs, out={"y": Foreign(target)}, stream=stream.cuda_stream)
        assert not stream.query()
        assert torch.equal(target, 8 * x)


@on_gpu
def test_queued_runs_of_many_threads_and_shapes(torch, digits, images):
    on_device = torch.tensor(images, device=DEVICE)
    expected = digits.run(images)["probabilities"]

    def work(seed):
        sizes = np.random.default_rng(seed).integers(1, len(images), 30)
        with torch.cuda.stream(torch.cuda.Stream()):
            late = delayed(torch, on_device)
            results = [digits.run(late[-size:])["probabilities"] for size in sizes]
            for size, found in zip(sizes, results, strict=True):
                np.testing.assert_allclose(found.cpu(), expected[-size:], atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@on_gpu
def test_a_queued_run_outlives_its_engine(torch):
    engine = engine_of(
        placeholder("x"), node("m", "MatMul", "x", "x"), node("y", "MatMul", "m", "x")
    )
    x = torch.ones(64, 64, device=DEVICE)
    with torch.cuda.stream(torch.cuda.Stream()):
        engine.run(x)
        result = engine.run(delayed(torch, x))["y"]
        del engine
        assert bool((result == 64 * 64).all())


@on_gpu
def test_gpu_tensors_that_do_not_suit_are_named(torch, difference):
    x = torch.tensor(X, device=DEVICE)
    with pytest.raises(tenon.InputError, match="takes float32, not float16"):
        difference.run({"a": x, "b": x.half()})
    with pytest.raises(tenon.InputError, match="the engine is on cpu"):
        engine_of(placeholder("x"), node("y", "Neg", "x"), device="cpu").run(x)


@on_gpu
def test_cupy_on_a_stream_of_its_own(difference):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones((4096, 4096), np.float32)
        result = difference.run({"a": x @ x, "b": x.T})["y"]
        assert isinstance(result, cupy.ndarray)
        assert bool((result == 4095).all())
        difference.run({"a": x, "b": x @ x}, out={"y": result}, stream=stream.ptr)
        assert bool((result == -4095).all())


def test_jax(difference):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(X)
    result = difference.run({"a": 3 * x, "b": x})["y"]
    assert (type(result), result.device) == (type(x), x.device)
    np.testing.assert_array_equal(result, 2 * X)


def test_tensorflow_gets_numpy_back(difference):
    tf = pytest.importorskip("tensorflow")
    result = difference.run({"a": tf.constant(3 * X), "b": tf.Variable(X)})["y"]
    np.testing.assert_array_equal(result, 2 * X, strict=True)


def test_tensorflows_gpu_tensors_come_through_the_host(difference):
    class EagerTensor:
        """As in the releases that have DLPack's methods."""

        __module__ = "tensorflow.python.framework.ops"

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream=None):
            raise RuntimeError("no stream is supported")

        def __array__(self, dtype=None, copy=None):
            return 3 * X

    np.testing.assert_array_equal(difference.run({"a": EagerTensor(), "b": X})["y"], 2 * X)


@pytest.mark.skipif(DEVICE != "cpu", reason="the real GPU is tested")
def test_arrays_on_the_emulated_gpu():
    emulator = ROOT / "build" / "tests" / "cuda_emulator"
    script = ROOT / "tests" / "python" / "emulated_gpu.py"
    assert "done" in run_python(script, LD_LIBRARY_PATH=str(emulator))


@pytest.mark.parametrize("library", ["tensorflow", "onnx", "torch"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_framework_shares_the_process(library, is_first):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    work = {
        "tensorflow": "tensorflow.function(lambda: tensorflow.ones(2) * 2)()",
        "onnx": "onnx.shape_inference.infer_shapes(onnx.ModelProto())",
        "torch": "torch.ones(2) * 2",
    }
    imports = f"import {library}, tenon" if is_first else f"import tenon, {library}"
    build = f"print(tenon.build({str(ROOT / 'examples/digits/model.pb')!r}, tune=0).outputs)"
    assert "probabilities" in run_python(
        "-c", f"{imports}; {work[library]}; {build}; {work[library]}"
    )
