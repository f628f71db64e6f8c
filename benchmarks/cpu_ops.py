#!/usr/bin/env python3
"""Time single ops beside ONNX Runtime, at a small and a large size.

Needs the wheel, onnx and onnxruntime.
Both are called from Python, in turns, and must agree. A ratio is ONNX Runtime's time over Tenon's.
"""

import argparse
import statistics
from functools import partial
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime as ort

import tenon

from cpu_peers import time_calls

UNARY = ("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Softplus", "Elu", "HardSwish", "Neg")
UNARY_TOO = ("Abs", "LeakyRelu", "Sin", "Cos", "Floor", "Round", "Sign")
DOUBLE = "s = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()"
# Bodies in ONNX's text form. `x` and `z` are [1, C, S, S], `m` is [R, K], and `i` holds R rows'
# numbers. `w`, `v` and `c` are weights of [C, C, 3, 3], [K, K] and [C].
OPS = {
    **{op: f"y = {op}(x)" for op in (*UNARY, *UNARY_TOO, "GlobalAveragePool", "GlobalMaxPool")},
    **{op: f"a = Abs(x)\n y = {op}(a)" for op in ("Log", "Sqrt", "Reciprocal")},
    **{op: f"y = {op}(x, z)" for op in ("Add", "Mul", "Div", "Max", "Less", "PRelu", "MatMul")},
    "Pow": "a = Abs(x)\n y = Pow(a, z)",
    "Cube": "e = Constant<value_float = 3.0>()\n y = Pow(x, e)",
    "Where": "b = Less(x, z)\n y = Where(b, x, z)",
    "Cast to int32": "y = Cast<to = 6>(x)",
    "Cast to float16": "y = Cast<to = 10>(x)",
    "BatchNormalization": "a = Abs(c)\n y = BatchNormalization(x, c, c, c, a)",
    "InstanceNormalization": "y = InstanceNormalization(x, c, c)",
    "LayerNormalization": "s = ReduceMax<keepdims = 0>(v, zero)\n y = LayerNormalization(m, s, s)",
    "Softmax": "y = Softmax(m)",
    "Softmax, channels": "y = Softmax<axis = 1>(x)",
    "LogSoftmax": "y = LogSoftmax(m)",
    **{
        f"{op}, {axis}": f"y = {op}(m, {axis})"
        for op in ("ReduceSum", "ReduceMax")
        for axis in ("zero", "one")
    },
    "ArgMax": "y = ArgMax<axis = 1>(m)",
    "CumSum": "a = Constant<value_int = 1>()\n y = CumSum(m, a)",
    "TopK": "k = Constant<value_ints = [10]>()\n y, places = TopK(m, k)",
    "Transpose": "y = Transpose(m)",
    "Transpose, channels": "y = Transpose<perm = [0, 2, 3, 1]>(x)",
    "Concat": "y = Concat<axis = 1>(x, z)",
    "Slice": "e = Constant<value_ints = [-1]>()\n y = Slice(m, one, e, one)",
    "Pad": "p = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>()\n y = Pad(x, p)",
    "Tile": "r = Constant<value_ints = [2, 2]>()\n y = Tile(m, r)",
    "Gather": "y = Gather(m, i)",
    "DepthToSpace": "y = DepthToSpace<blocksize = 2>(x)",
    **{
        f"Resize, {mode}": f'{DOUBLE}\n y = Resize<mode = "{mode}">(x, , s)'
        for mode in ("nearest", "linear")
    },
    **{
        op: f"y = {op}<kernel_shape = [3, 3], strides = [2, 2]>(x)"
        for op in ("MaxPool", "AveragePool")
    },
    "Conv": "y = Conv<pads = [1, 1, 1, 1]>(x, w)",
    "ConvTranspose": "y = ConvTranspose<strides = [2, 2]>(x, w)",
    "Gemm": "y = Gemm(m, v)",
}
SIZES = {"small": (16, 8, 16, 64), "large": (64, 112, 1024, 768)}


def model_of(body: str, size: tuple[int, ...]) -> tuple[bytes, dict[str, Any]]:
    channels, side, rows, depth = size
    random = np.random.default_rng(0)
    noise = partial(random.standard_normal, dtype=np.float32)
    arrays: dict[str, Any] = {
        "x": noise((1, channels, side, side)),
        "z": noise((1, channels, side, side)),
        "m": noise((rows, depth)),
        "i": random.integers(0, rows, rows),
        "w": noise((channels, channels, 3, 3)),
        "v": noise((depth, depth)),
        "c": noise(channels),
        "zero": np.array([0]),
        "one": np.array([1]),
    }
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 20]> op () => () {{ {body} }}'
    )
    model.graph.output.add().name = "y"
    inputs = {}
    for name in sorted({name for node in model.graph.node for name in node.input} & set(arrays)):
        tensor = onnx.numpy_helper.from_array(arrays[name], name)
        if name in ("x", "z", "m", "i"):
            inputs[name] = arrays[name]
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            )
        else:
            model.graph.initializer.append(tensor)
    return model.SerializeToString(), inputs


def compare(body: str, size: tuple[int, ...], threads: int) -> tuple[float, float]:
    content, inputs = model_of(body, size)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = partial(ort.InferenceSession(content, options).run, None, inputs)
    own = partial(tenon.build(content, device="cpu", threads=threads, tune=0.5).run, inputs)
    expected = peer()[0].astype(float)
    np.testing.assert_allclose(own()["y"], expected, 1e-4, 1e-4 * np.abs(expected).mean())
    rounds = [(time_calls(own, 0.02), time_calls(peer, 0.02)) for _ in range(5)]
    return statistics.median(ours for ours, _ in rounds), statistics.median(
        theirs / ours for ours, theirs in rounds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    ratios = []
    for op in args.ops:
        results = [compare(OPS[op], size, args.threads) for size in SIZES.values()]
        ratios += [ratio for _, ratio in results]
        print(f"{op:22}", *(f"{us:9.1f} us {ratio:5.2f}x" for us, ratio in results), flush=True)
    slow = sum(ratio < 1 / 1.5 for ratio in ratios)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    print(f"{slow} of {len(ratios)} take more than 1.5x as long")


if __name__ == "__main__":
    main()
