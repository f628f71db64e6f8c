"""Plugins: in Python, as subgraphs, and from the libraries of examples/plugins."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import DEVICE, ROOT, engine_of, node, output_of, placeholder, run_python

import tenon
from tenon import plugin

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def empty_registry():
    yield
    for one in plugin.registered():
        plugin.unregister(one.name, one.version)


class Stack:
    """Puts its first input on top of its second, times `scale`, and counts the rows."""

    def __init__(self, attributes):
        self.scale = attributes.get("scale", 1)

    def infer(self, inputs):
        (top, columns), (bottom, other_columns) = (one.shape for one in inputs)
        plugin.require_equal(columns, other_columns, "the widths differ")
        return [(inputs[0].dtype, (top + bottom, columns)), (np.int64, ())]

    def run_cpu(self, inputs, outputs):
        outputs[0][...] = self.scale * np.vstack(inputs)
        outputs[1][...] = len(outputs[0])


def stack_engine():
    stack = (
        'node { name: "s" op: "Stack2" input: "a" input: "b" attr { key: "scale" value { i: 2 } } }'
    )
    return engine_of(
        placeholder("a"), placeholder("b"), stack, node("y", "Neg", "s"), outputs=["y", "s:1"]
    )


def test_a_python_plugin_serves_any_shape_and_thread():
    plugin.register("Stack2")(Stack)
    engine = stack_engine()

    def check(rows):
        y, count = engine.run({"a": X, "b": X[:rows]}).values()
        np.testing.assert_array_equal(y, -2 * np.vstack([X, X[:rows]]))
        assert count == 3 + rows

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [1, 2, 3] * 10))
    with pytest.raises(tenon.InputError, match="the widths differ"):
        engine.run({"a": X, "b": X[:, :2]})


def test_a_saved_engine_names_its_missing_plugin():
    plugin.register("Stack2")(Stack)
    content = stack_engine().dumps()
    assert tenon.loads(content).run({"a": X, "b": X})["s:1"] == 6
    assert plugin.unregister("Stack2")
    with pytest.raises(tenon.EngineFileError, match="Stack2"):
        tenon.loads(content)


@pytest.mark.parametrize(
    ("run", "failure", "message"),
    [
        (lambda self, inputs, outputs: 1 / 0, tenon.Error, "ZeroDivisionError"),
        (lambda self, inputs, outputs: inputs[0].fill(0), tenon.Error, "read-only"),
        (lambda self, inputs, outputs: inputs, tenon.Error, "write into its outputs"),
        (lambda *_: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, None),
    ],
)
def test_a_plugins_failure_reaches_the_caller(run, failure, message):
    plugin.register("Stack2")(type("Broken", (Stack,), {"run_cpu": run}))
    with pytest.raises(failure, match=message):
        stack_engine().run({"a": X, "b": X})


def test_attributes_arrive_typed():
    seen = {}

    @plugin.subgraph("Scaled")
    def scaled(network, inputs, attributes):
        seen.update(attributes)
        return network.apply(
            "mul", [inputs[0], network.constant(attributes["by"], inputs[0].dtype)]
        )

    given = {
        "i": 1,
        "b": True,
        "s": "a",
        "t": tenon.DataType("int8"),
        "fs": [0.5, 1.0],
        "shape": tenon.DeclaredShape((-1, 2)),
    }
    model = tenon.Model.parse(placeholder("x").encode())
    model.add(tenon.Node("y", "Scaled", ["x"], given | {"by": X[0]}))
    content = tenon.build(model, tune=0).dumps()
    assert {key: (type(seen[key]), seen[key]) for key in given} == {
        key: (type(value), value) for key, value in given.items()
    }
    plugin.unregister("Scaled")
    np.testing.assert_array_equal(tenon.loads(content).run(X)["y"], X * X[0])


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_python_plugin_on_the_gpu():
    torch = pytest.importorskip("torch")

    @plugin.register("Stack2")
    class OnGpu(Stack):
        def run_cuda(self, inputs, outputs, stream):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
                joined = torch.vstack([torch.from_dlpack(one) for one in inputs])
                torch.from_dlpack(outputs[0]).copy_(self.scale * joined)
                torch.from_dlpack(outputs[1]).fill_(-1)

    y, count = stack_engine().run({"a": X, "b": X}).values()
    np.testing.assert_array_equal(y, -2 * np.vstack([X, X]))
    assert count == -1


def test_the_example_libraries_run_in_a_fresh_process(tmp_path):
    examples = ROOT / "examples" / "plugins"
    output_of("cmake", "-S", examples, "-B", tmp_path, f"-DTENON_INCLUDE_DIR={ROOT}/include")
    output_of("cmake", "--build", tmp_path, "--parallel", 2)
    squares = ((np.tanh(X)[:, None] - X[None, :2]) ** 2).sum(axis=2)
    for name, inputs, expected in (
        ("split", {"input": X.reshape(2, 6)}, np.hsplit(X.reshape(2, 6), 3)),
        ("distances", {"points": X, "centres": X[:2]}, [-np.sqrt(squares)]),
    ):
        library = tmp_path / f"lib{name}.so"
        plugin.load(library)
        tenon.build(examples / f"{name}.pbtxt", samples=inputs, tune=0).save(tmp_path / "engine")
        np.savez(tmp_path / "inputs", **inputs)
        run_python(
            "-c",
            "import sys, numpy, tenon; library, folder = sys.argv[1:]; tenon.plugin.load(library);"
            "outputs = tenon.load(folder + '/engine').run(numpy.load(folder + '/inputs.npz'));"
            "numpy.save(folder + '/outputs', list(outputs.values()))",
            library,
            tmp_path,
        )
        np.testing.assert_allclose(np.load(tmp_path / "outputs.npy"), expected, rtol=1e-5)
