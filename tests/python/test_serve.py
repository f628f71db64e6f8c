"""Serving, with Triton's own client."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tritonclient.http as triton
from conftest import DIGITS, ROOT, engine_of, node, output_of, placeholder, run_python
from tritonclient.utils import InferenceServerException

import tenon
import tenon.serve
from tenon.serve._batching import check_batching, run_all

pytestmark = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] != [],
    reason="Ray is tested only where the network is loopback alone: see scripts/test_python.sh",
)
ADDRESS = "127.0.0.1:8000"
LIMIT = 200_000


def test_the_ray_data_example():
    assert "356 of 360" in run_python(ROOT / "examples" / "score_with_ray.py")


def assert_only_loopback_listens(address):
    lines = output_of("ss", "-Hltnp").splitlines()
    assert any(address in line for line in lines)
    loopback = ("127.0.0.1:", "[::1]:", "[::ffff:127.0.0.1]:")
    assert not [line for line in lines if not line.split()[3].startswith(loopback)]


def test_the_command_serves_a_file_with_a_plugin(tmp_path):
    example = ROOT / "examples" / "plugins" / "split"
    library, path = tmp_path / "libsplit.so", tmp_path / "split.tenon"
    output_of(
        "c++",
        "-std=c++23",
        "-shared",
        "-fPIC",
        f"-I{ROOT}/include",
        f"{example}.cpp",
        "-o",
        library,
    )
    build = ["build", f"{example}.pbtxt", "--plugin", library, "--tune", 0]
    output_of(ROOT / "build" / "bin" / "tenon", *build, "-o", path)
    command = [sys.executable, "-m", "tenon.serve", path, "--plugin", library, "--port", "8001"]
    environment = os.environ | {"RAY_ADDRESS": "local"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("Serving")).split()[-1]
            assert_only_loopback_listens("127.0.0.1:8001")
            _, answer = post(
                url,
                tensor(name="input", shape=[1, 6], data=[1, 2, 3, 4, 5, 6]),
                route="split/infer",
            )
        finally:
            process.terminate()
            process.communicate()
    assert [output["data"] for output in answer["outputs"]] == [[1, 2], [3, 4], [5, 6]]
    assert process.returncode == 0


@pytest.fixture(scope="module")
def expected(images):
    with tf.Graph().as_default():
        graph_def = tf.compat.v1.GraphDef.FromString((DIGITS / "model.pb").read_bytes())
        tf.import_graph_def(graph_def, name="")
        return tf.compat.v1.Session().run("probabilities:0", {"image:0": images})


@pytest.fixture(scope="module")
def server(digits):
    yield tenon.serve.run(digits, name="digits", replicas=2, max_batch=16, max_request_bytes=LIMIT)
    tenon.serve.shutdown()


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(ADDRESS) as connected:
        yield connected


def infer(client, batch, binary=True, **options):
    given = triton.InferInput("image", batch.shape, "FP32").set_data_from_numpy(batch, binary)
    wanted = triton.InferRequestedOutput("probabilities", binary)
    return client.infer("digits", [given], outputs=[wanted], **options)


def post(server, body, headers=None, route="digits/infer"):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    request = urllib.request.Request(f"{server}/v2/models/{route}", data, headers or {})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    return response.status, json.load(response)


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("digits", "1")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("digits")["inputs"] == [
        {"name": "image", "datatype": "FP32", "shape": [-1, 8, 8, 1]}
    ]


def test_nothing_listens_beyond_loopback(server):
    assert_only_loopback_listens(ADDRESS)


def test_a_refused_second_server_leaves_the_first(server, digits):
    with pytest.raises(tenon.Error, match=f"already listening at {ADDRESS}"):
        tenon.serve.run(digits, port=8002)
    with pytest.raises(tenon.Error, match="9999 replicas need 9999 CPUs"):
        tenon.serve.run(digits, replicas=9999)
    assert post(server, tensor())[0] == 200


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_answers(client, images, expected, binary, compression):
    result = infer(
        client, images[:20], binary, request_id="7", request_compression_algorithm=compression
    )
    assert result.get_response()["id"] == "7"
    np.testing.assert_allclose(result.as_numpy("probabilities"), expected[:20], atol=1e-5)


def tensor(**changes):
    whole = {"name": "image", "shape": [1, 8, 8, 1], "datatype": "FP32", "data": [0] * 64}
    return {"inputs": [whole | changes]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 50_000, "not valid JSON"),
        (b"[]", "expected an object"),
        ({}, "'inputs' must be a list"),
        ({"inputs": []}, "'image' is not given"),
        (tensor(name="other"), "no input 'other'"),
        (tensor(name="\ud800"), "printable text"),
        (tensor(shape=[1, 64]), "takes the shape"),
        (tensor(datatype="UINT8", data=[-1] * 64), "beyond the range of uint8"),
        (tensor(shape=[2, 8, 8, 1]), "does not fit data"),
        (tensor(shape=[-1, 8, 8, 1]), "its shape must be"),
        (tensor(shape=[0] + [2**30] * 3, data=[]), "input 'image'"),
        (tensor(datatype="BYTES"), "datatype 'BYTES'"),
        (tensor(data=["1"] * 64), "no regular list"),
        (tensor(data=[[0], [0, 0]]), "no regular list"),
        (tensor(datatype="INT8", data=[0.5] * 64), "no regular list of int8"),
        (tensor(datatype="INT8", data=[300] * 64), "beyond the range"),
        (tensor(parameters={"binary_data_size": 256}), "body ends"),
        (tensor(parameters={"binary_data_size": 8}), "256 bytes, not 8"),
        (tensor() | {"outputs": [{"name": "other"}]}, "no output 'other'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(server, body, cause):
    status, answer = post(server, body)
    assert status == 400
    assert cause in answer["error"]


def test_other_refusals(server):
    assert post(server, tensor())[0] == 200
    assert post(server, tensor(), route="other/infer")[0] == 404
    assert post(server, tensor(), {"Inference-Header-Content-Length": "9999"})[0] == 400
    cut = gzip.compress(json.dumps(tensor()).encode())[:-4]
    assert "cut short" in post(server, cut, {"Content-Encoding": "gzip"})[1]["error"]
    assert post(server, b" " * (LIMIT + 1))[0] == 413
    assert post(server, iter([b" " * LIMIT, b" "]))[0] == 413
    assert post(server, gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"})[0] == 413


def replica_processes():
    found = subprocess.run(
        ["pgrep", "--ns", str(os.getpid()), "--nslist", "net", "-f", "ServeReplica:tenon"],
        capture_output=True,
        text=True,
    )
    return [int(word) for word in found.stdout.split()]


def test_answers_stay_right_under_load_and_when_a_replica_dies(server, images, expected):
    answered = [0] * 6
    failures = []
    stop = threading.Event()

    def ask(number):
        random = np.random.default_rng(number)
        with triton.InferenceServerClient(ADDRESS) as client:
            while not stop.is_set():
                rows = random.integers(0, len(images), random.integers(1, 6))
                try:
                    found = infer(client, images[rows]).as_numpy("probabilities")
                except InferenceServerException as failure:
                    failures.append(failure)
                    continue
                np.testing.assert_allclose(found, expected[rows], atol=1e-5)
                answered[number] += 1

    def wait_for_answers(more):
        goals = np.add(answered, more)
        deadline = time.monotonic() + 90
        while (answered < goals).any() and not any(asker.done() for asker in askers):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with ThreadPoolExecutor(len(answered)) as pool:
        askers = [pool.submit(ask, number) for number in range(len(answered))]
        try:
            wait_for_answers(40)
            assert not failures
            victim, _ = replica_processes()
            os.kill(victim, signal.SIGKILL)
            wait_for_answers(40)
        finally:
            stop.set()
        for asker in askers:
            asker.result()
    # Only the requests that the replica held may be lost.
    assert len(failures) <= len(answered)


def test_requests_share_runs_and_a_bad_one_fails_alone(digits, images, expected):
    class Counting:
        batches = ()

        def run(self, inputs):
            self.batches += (len(inputs["image"]),)
            return digits.run(inputs)

    engine = Counting()
    batches = [images[:2], images[2:5], images[:1, :4], images[5:9], images[:1, :4]]
    outcomes = run_all(engine, [{"image": batch} for batch in batches], max_batch=5)
    assert engine.batches[:2] == (5, 4)
    assert [isinstance(outcome, tenon.InputError) for outcome in outcomes] == [0, 0, 1, 0, 1]
    found = np.concatenate([outcomes[number]["probabilities"] for number in (0, 1, 3)])
    np.testing.assert_allclose(found, expected[:9], atol=1e-5)


def test_a_request_that_exhausts_memory_fails_alone(digits, images):
    class Cramped:
        def run(self, inputs):
            if len(inputs["image"]) > 2:
                raise MemoryError
            return digits.run(inputs)

    small, large = run_all(Cramped(), [{"image": images[:1]}, {"image": images[:3]}], max_batch=4)
    assert small["probabilities"].shape == (1, 10)
    assert isinstance(large, MemoryError)


@pytest.mark.parametrize(
    ("function", "batches", "cause"),
    [
        (lambda x: x - tf.reduce_mean(x, 0), (1, 8), "depends on the others"),
        (lambda x: tf.reduce_sum(x, 0), (1, 8), "is not the batch"),
        (lambda x: -x, (1, 4), "range of batches from 1 to 8"),
    ],
)
def test_batching_is_refused_where_it_would_change_answers(function, batches, cause):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None, 4])])
    with pytest.raises(tenon.Error, match=cause):
        check_batching(tenon.build(traced, shapes={"x": [batches, 4]}, tune=0), 8)


def test_a_fixed_batch_cannot_be_shared():
    with pytest.raises(tenon.Error, match="no open batch axis"):
        tenon.serve.application(
            engine_of(placeholder("x", shape=[1]), node("y", "Neg", "x")), max_batch=2
        )
