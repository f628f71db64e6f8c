"""Runs on numpy's arrays."""

import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from conftest import DEVICE, DIGITS, engine_of, node, placeholder, run_python

import tenon

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def difference():
    return engine_of(placeholder("a"), placeholder("b"), node("y", "Sub", "a", "b"))


@pytest.mark.parametrize(
    "given",
    [
        X,
        X.astype(np.float64),
        X.astype(np.float16),
        X.astype(np.uint8),
        X.astype(">f4"),
        X.tolist(),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        np.frombuffer(X.tobytes(), np.float32).reshape(3, 4),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(3, 4),
        memoryview(X),
    ],
)
def test_any_form_of_an_array_gives_the_same_answer(difference, given):
    result = difference.run({"a": given, "b:0": np.broadcast_to(np.float32(1), (3, 4))})["y"]
    np.testing.assert_array_equal(result, X - 1, strict=True)


@pytest.mark.parametrize("dtype", ["HALF", "DOUBLE", "INT8", "INT16", "INT32", "INT64", "UINT8"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_types_and_shapes_come_back(dtype, shape):
    engine = engine_of(placeholder("x", dtype, shape), node("y", "AddV2", "x", "x"))
    given = np.full(shape, 21, engine.inputs[0].dtype)
    np.testing.assert_array_equal(engine.run(given)["y"], np.full_like(given, 42), strict=True)


def test_bfloat16_crosses_as_float32():
    engine = engine_of(placeholder("x", "BFLOAT16"), node("y", "Neg", "x"))
    np.testing.assert_array_equal(engine.run(X)["y"], -X, strict=True)


def test_an_output_whose_size_depends_on_the_data_is_trimmed():
    engine = engine_of(placeholder("x", "BOOL"), node("y", "Where", "x"))
    for mask in X > 8, X < 0, X >= 0:
        np.testing.assert_array_equal(engine.run(mask)["y"], np.argwhere(mask), strict=True)


def test_any_mapping_names_the_inputs(difference):
    assert not difference.run(MappingProxyType({"b": X, "a": X}))["y"].any()


def test_outputs_are_the_callers_own():
    engine = engine_of(placeholder("x"), node("y", "Identity", "x"))
    first = engine.run(X)["y"]
    engine.run(X + 1)
    del engine
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, np.arange(12).reshape(3, 4) + 1)
    assert X[0, 0] == 0


def test_inputs_are_released(difference):
    given = X.copy()
    before = sys.getrefcount(given)
    difference.run({"a": given, "b": given})
    assert sys.getrefcount(given) == before


def test_out_is_written_in_place(difference):
    target = np.zeros_like(X)
    assert difference.run({"a": 2 * X, "b": X}, out={"y": target})["y"] is target
    np.testing.assert_array_equal(target, X)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ({"a": X}, None, "input 'b' is not given"),
        ({"a": X, "b": X, "c": X}, None, "no input 'c'"),
        ({"a": X, "a:0": X}, None, "given twice"),
        ({"a": X, 1: X}, None, "1 is no name"),
        (X, None, "need their names"),
        ({"a": X, "b": X[0]}, None, r"input 'b'.*takes the shape"),
        ({"a": X, "b": X.T}, None, "node 'y'"),
        ({"a": X, "b": None}, None, "input 'b'.*no array of numbers"),
        ({"a": X, "b": "text"}, None, "input 'b'.*no array of numbers"),
        ({"a": X, "b": [[1], [1, 2]]}, None, "input 'b'.*no array of numbers"),
        ({"a": X, "b": X.astype(object)}, None, "its dtype is object"),
        ({"a": X, "b": X.astype(complex)}, None, "input 'b'.*complex128"),
        ({"a": X, "b": X}, {"z": X.copy()}, "no output 'z'"),
        ({"a": X, "b": X}, {"y": X}, "shares memory"),
        ({"a": X, "b": X}, {"y": np.zeros((3, 4))}, r"float32\[3, 4\], not float64"),
        ({"a": X, "b": X}, {"y": np.zeros((4, 3), np.float32).T}, "row-major"),
        ({"a": X, "b": X}, {"y": np.frombuffer(X.tobytes(), np.float32)}, "writable"),
    ],
)
def test_a_bad_call_is_named_and_leaves_the_engine_usable(difference, inputs, out, message):
    with pytest.raises(tenon.InputError, match=message):
        difference.run(inputs, out=out)
    assert not difference.run({"a": X, "b": X})["y"].any()


def test_arrays_without_their_names_are_a_type_error(difference):
    with pytest.raises(TypeError, match="`out` must be a dict"):
        difference.run({"a": X, "b": X}, out=X.copy())
    with pytest.raises(TypeError, match="`inputs` must be a dict"):
        difference.benchmark(X)


def test_an_engine_from_bytes_names_no_file(difference):
    with pytest.raises(tenon.InputError, match=r"^input 'b'"):
        tenon.loads(difference.dumps()).run({"a": X, "b": X[0]})
    with pytest.raises(tenon.EngineFileError, match=r"^it is not a Tenon engine"):
        tenon.loads(b"text")


def test_integers_keep_their_values():
    engine = engine_of(placeholder("x", "INT32", [-1]), node("y", "Neg", "x"))
    assert engine.run([5])["y"] == -5
    assert engine.run([])["y"].shape == (0,)
    with pytest.raises(ValueError, match="do not convert exactly"):
        engine.run([2**40])


def test_a_shape_outside_the_range_is_refused(digits):
    assert digits.ranges == {"image": ((1, 8, 8, 1), (360, 8, 8, 1))}
    with pytest.raises(tenon.InputError, match="outside the engine's range"):
        digits.run(np.zeros((361, 8, 8, 1)))


def test_threads_get_their_own_answers(digits, images):
    expected = digits.run(images)["probabilities"]

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(50):
            rows = random.integers(0, len(images), random.integers(1, 40))
            found = digits.run(images[rows])["probabilities"]
            np.testing.assert_allclose(found, expected[rows], atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_run_lets_other_threads_in():
    engine = engine_of(placeholder("a"), node("y", "MatMul", "a", "a"))
    matrix = np.ones((512, 512), np.float32)
    engine.run(matrix)
    gate = threading.Lock()
    gate.acquire()
    entered = []
    other = threading.Thread(target=lambda: entered.append(gate.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    # Now only a call that gives up the interpreter's lock lets the other thread go on.
    sys.setswitchinterval(100)
    try:
        gate.release()
        for _ in range(50):
            engine.run(matrix)
        assert entered
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_inputs_may_leave_their_dict_during_a_run(difference):
    events = []

    class Fickle:
        def __array__(self, dtype=None, copy=None):
            inputs.clear()
            return X

    class Watched(Fickle):
        def __array__(self, dtype=None, copy=None):
            events.append("read")
            return X

        def __del__(self):
            events.append("freed")

    inputs = {"a": Fickle(), "b": Watched()}
    assert not difference.run(inputs)["y"].any()
    assert events == ["read", "freed"]


@pytest.mark.skipif(DEVICE != "cpu", reason="counts the CPU's threads")
def test_ever_new_shapes_pile_up_no_threads():
    engine = engine_of(placeholder("x"), node("y", "Neg", "x"), threads=2)
    threads = Path("/proc/self/task")
    before = set(threads.iterdir())
    for rows in range(100):
        assert engine.run(np.ones((rows, 3)))["y"].sum() == -3 * rows
    assert len(set(threads.iterdir()) - before) < 20


SETUP = f"""
import os, sys, threading, time, numpy, tenon
def build():
    return tenon.build({str(DIGITS / "model.pb")!r}, device="cpu", threads=4, tune=0)
engine = build()
batch = numpy.ones((512, 8, 8, 1), numpy.float32)
"""


@pytest.mark.parametrize("work", ["engine.run(batch)", "engine.run(batch[::2])", "build()"])
def test_the_process_exits_while_daemon_threads_work(work):
    script = f"""
def work():
    while True:
        {work}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
print("done")
"""
    assert "done" in run_python("-c", SETUP + script)


def test_a_forked_child_runs_its_parents_engine():
    script = """
batches = [batch[:size] for size in range(500, 508)]
expected = [engine.run(one)["probabilities"] for one in batches]
if os.fork() == 0:
    found = [engine.run(one)["probabilities"] for one in batches]
    del engine
    sys.exit(0 if all(map(numpy.array_equal, found, expected)) else 1)
print("status", os.wait()[1])
"""
    assert "status 0" in run_python("-c", SETUP + script)


def test_an_engine_pickles(digits, images):
    copy = pickle.loads(pickle.dumps(digits))
    assert copy.inputs == [("image", "float32", (-1, 8, 8, 1))]
    np.testing.assert_array_equal(*(one.run(images)["probabilities"] for one in (copy, digits)))


def test_plans_and_timings_are_described(digits):
    assert digits.plans[0].inputs[0].shape == (360, 8, 8, 1)
    assert all(kernel.sources for kernel in digits.plans[0].kernels)
    timing = digits.benchmark(seconds=0.01)
    assert 0 < timing.min_us <= timing.median_us <= timing.p99_us
