#!/usr/bin/env python3
"""Compare Tenon with ONNX Runtime on seeded random settings that ONNX's node tests leave out.

Each model is one op, or a little control flow. Half of them have a symbolic first extent.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import onnxruntime

from cases import Array, Case

T = TypeVar("T")


class Draw:
    """A model under construction, in ONNX's text form."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = 23
        self.fed: dict[str, Array] = {}
        self.stored: dict[str, Array] = {}
        self.functions = ""

    def pick(self, *choices: T) -> T:
        return choices[self.random.integers(len(choices))]

    def whole(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def wholes(self, low: int, high: int, count: int) -> list[int]:
        return [self.whole(low, high) for _ in range(count)]

    def reals(self, *shape: int, scale: float = 1) -> Array:
        return np.asarray(self.random.normal(size=shape) * scale, np.float32)

    def feed(self, values: object, kind: type | None = None) -> str:
        name = f"x{len(self.fed)}"
        self.fed[name] = np.asarray(values, kind)
        return name

    def store(self, values: object, kind: type | None = None) -> str:
        name = f"c{len(self.stored)}"
        self.stored[name] = np.asarray(values, kind)
        return name

    def either(self, values: object, kind: type | None = None) -> str:
        return self.pick(self.feed, self.store)(values, kind)

    def maybe(self, values: Array) -> str:
        return self.either(values) if self.pick(True, False) else ""


def node(op: str, inputs: Sequence[str], results: int = 1, **attributes: object) -> str:
    settings = ", ".join(f"{name} = {value!r}" for name, value in attributes.items())
    settings = f"<{settings}>".replace("'", '"') if settings else ""
    outputs = ", ".join(f"y{number}" for number in range(results))
    listed = ", ".join(name or '""' for name in inputs)
    return f"{outputs} = {op} {settings} ({listed})"


def recurrent(draw: Draw) -> str:
    op, gates, functions = draw.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = draw.pick("forward", "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1
    steps = draw.pick(1, 4, 300)
    batch, features, width = draw.wholes(1, 4, 3)
    inputs = [
        draw.feed(draw.reals(steps, batch, features)),
        draw.either(draw.reals(sides, gates * width, features, scale=0.4)),
        draw.either(draw.reals(sides, gates * width, width, scale=0.2)),
        draw.maybe(draw.reals(sides, 2 * gates * width)),
        draw.maybe(np.array(draw.wholes(1, steps, batch), np.int32)),
        draw.maybe(draw.reals(sides, batch, width)),
    ]
    settings: dict[str, object] = {"direction": direction, "hidden_size": width}
    if draw.pick(True, False):
        settings["clip"] = 0.75
    if draw.pick(True, False):
        names = [draw.pick("Sigmoid", "Tanh", "Softsign") for _ in range(sides * functions)]
        settings["activations"] = ["HardSigmoid", *names[1:]]
        settings["activation_alpha"] = [0.25] * len(names)
        settings["activation_beta"] = [0.375] * len(names)
    if op == "GRU":
        settings["linear_before_reset"] = draw.whole(0, 1)
    if op == "LSTM":
        inputs.append(draw.maybe(draw.reals(sides, batch, width)))
        inputs.append(draw.maybe(draw.reals(sides, 3 * width, scale=0.2)))
        settings["input_forget"] = draw.whole(0, 1)
    return node(op, inputs, 3 if op == "LSTM" else 2, **settings)


def resize(draw: Draw) -> str:
    image = draw.feed(draw.reals(2, 2, *draw.wholes(4, 9, 2)))
    mode = draw.pick("nearest", "linear", "cubic")
    corners = ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    transformation = draw.pick("half_pixel", *corners)
    scales = [1, 1, *(draw.pick(0.5, 0.625, 1, 1.125, 1.75, 2, 3) for _ in range(2))]
    target = [draw.store(scales, np.float32)]
    if draw.pick(True, False):
        target = ["", draw.either([2, 2, *draw.wholes(2, 12, 2)])]
    return node(
        "Resize",
        [image, "", *target],
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        exclude_outside=int(mode == "cubic" and draw.pick(True, False)),
    )


def grid_sample(draw: Draw) -> str:
    axes = draw.whole(2, 3)
    image = draw.feed(draw.reals(2, 3, *draw.wholes(2, 5, axes)))
    return node(
        "GridSample",
        [image, draw.feed(draw.reals(2, *draw.wholes(1, 4, axes), axes, scale=1.5))],
        mode=draw.pick("nearest", "linear", "cubic" if axes == 2 else "linear"),
        padding_mode=draw.pick("zeros", "border", "reflection"),
        align_corners=draw.whole(0, 1),
    )


def roi_align(draw: Draw) -> str:
    draw.opset = 16
    image = draw.feed(draw.reals(2, 3, 12, 14))
    corners = np.sort(draw.random.uniform(-4, 30, (5, 2, 2)), 1).reshape(5, 4)
    return node(
        "RoiAlign",
        [image, draw.either(corners, np.float32), draw.either(draw.wholes(0, 1, 5))],
        coordinate_transformation_mode=draw.pick("half_pixel", "output_half_pixel"),
        mode=draw.pick("avg", "max"),
        output_height=draw.whole(1, 3),
        output_width=draw.whole(1, 3),
        sampling_ratio=draw.whole(0, 2),
        spatial_scale=draw.pick(0.5, 1.0),
    )


def roi_pool(draw: Draw) -> str:
    draw.opset = 16
    image = draw.feed(draw.reals(2, 3, 12, 14))
    corners = np.sort(draw.random.integers(-6, 32, (5, 2, 2)), 1).reshape(5, 4)
    regions = draw.either(np.column_stack([draw.wholes(0, 1, 5), corners]), np.float32)
    settings = {"pooled_shape": draw.wholes(1, 7, 2), "spatial_scale": draw.pick(0.5, 1.0)}
    return node("MaxRoiPool", [image, regions], 1, **settings)


def pool(draw: Draw) -> str:
    axes = draw.whole(1, 3)
    op, results, settings = draw.pick(
        ("MaxPool", 2, {"storage_order": draw.whole(0, 1)}),
        ("AveragePool", 1, {"count_include_pad": draw.whole(0, 1)}),
        ("LpPool", 1, {"p": draw.whole(1, 3)}),
    )
    return node(
        op,
        [draw.feed(draw.reals(2, 2, *draw.wholes(5, 8, axes)))],
        results,
        kernel_shape=draw.wholes(2, 3, axes),
        strides=draw.wholes(1, 3, axes),
        dilations=draw.wholes(1, 2, axes),
        pads=draw.wholes(0, 1, 2 * axes),
        ceil_mode=draw.whole(0, 1),
        **settings,
    )


def windows(draw: Draw) -> tuple[list[int], list[int], list[int], dict[str, Any]]:
    """An image's extents, a window's, the number of its places, and its attributes."""
    extents, sizes = draw.wholes(5, 8, 2), draw.wholes(1, 3, 2)
    strides, dilations, pads = draw.wholes(1, 2, 2), draw.wholes(1, 2, 2), draw.wholes(0, 2, 4)
    spans = (np.array(sizes) - 1) * dilations + 1
    places = (np.array(extents) + pads[:2] + pads[2:] - spans) // strides + 1
    settings = {"strides": strides, "dilations": dilations, "pads": pads}
    return extents, sizes, places.tolist(), settings


def columns_to_image(draw: Draw) -> str:
    extents, sizes, places, settings = windows(draw)
    columns = draw.feed(draw.reals(2, 3 * sizes[0] * sizes[1], places[0] * places[1]))
    return node("Col2Im", [columns, draw.either(extents), draw.either(sizes)], **settings)


def deformable_convolution(draw: Draw) -> str:
    extents, sizes, places, settings = windows(draw)
    groups, sets = draw.wholes(1, 2, 2)
    taps = sets * sizes[0] * sizes[1]
    inputs = [
        draw.feed(draw.reals(2, 4, *extents)),
        draw.either(draw.reals(6, 4 // groups, *sizes)),
        draw.feed(draw.reals(2, 2 * taps, *places)),
        draw.maybe(draw.reals(6)),
        draw.maybe(draw.reals(2, taps, *places)),
    ]
    return node("DeformConv", inputs, group=groups, offset_group=sets, **settings)


def attention(draw: Draw) -> str:
    heads, tokens, past = draw.pick(1, 2, 4), draw.whole(1, 5), draw.pick(0, 3)
    inputs = [draw.feed(draw.reals(2, count, tokens, 8)) for count in (4, heads, heads)]
    mask = draw.reals(2, 1, tokens, past + tokens)
    inputs.append(draw.maybe(draw.pick(mask, mask > -0.5)))
    inputs += [draw.feed(draw.reals(2, heads, past, 8)) for _ in range(2 if past else 0)]
    settings = {"is_causal": draw.whole(0, 1), "softcap": draw.pick(0.0, 1.5)}
    return node("Attention", inputs, 3 if past else 1, **settings)


def unique(draw: Draw) -> str:
    values = draw.feed(draw.random.integers(0, 2, draw.wholes(2, 4, 3)), np.float32)
    axis = draw.pick({}, {"axis": draw.whole(-3, 2)})
    return node("Unique", [values], 4, sorted=draw.whole(0, 1), **axis)


def determinant(draw: Draw) -> str:
    size = draw.whole(1, 7)
    matrices = draw.reals(3, size, size)
    return node("Det", [draw.feed(np.where(matrices > 0.8, 0, matrices))])


def bits(draw: Draw) -> str:
    op = draw.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift")
    signed = () if op == "BitShift" else (np.int8, np.int16, np.int32, np.int64)
    kind = draw.pick(np.uint8, np.uint32, np.uint64, *signed)
    left, right = np.frombuffer(draw.random.bytes(128), kind).reshape(2, -1)
    if op != "BitShift":
        return node(op, [draw.feed(left), draw.feed(right)])
    amounts = draw.feed(right % (8 * right.itemsize))
    return node(op, [draw.feed(left), amounts], direction=draw.pick("LEFT", "RIGHT"))


def quantization(draw: Draw) -> str:
    kind = draw.pick(np.uint8, np.int8, np.int16)
    shape, block = draw.pick(((), 0), ((6,), 0), ((2, 2, 3), 4))
    scale = draw.either(np.abs(draw.reals(*shape)) / 50 + 0.01, np.float32)
    zero = draw.either(draw.random.integers(0, 100, shape), kind)
    settings = f"<axis = 1, block_size = {block}>"
    return f"""y0 = QuantizeLinear {settings} ({draw.feed(draw.reals(2, 6, 3))}, {scale}, {zero})
               y1 = DequantizeLinear {settings} (y0, {scale}, {zero})"""


def integer_product(draw: Draw) -> str:
    """Levels far from their zero points, whose sums FP32 cannot hold."""
    depth = draw.pick(5, 258, 259, 1000)
    op, left, right = draw.pick(
        ("MatMulInteger", (2, 3, depth), (depth, 4)),
        ("ConvInteger", (1, depth, 4, 4), (2, depth, 3, 3)),
    )
    levels = [draw.random.integers(250, 256, shape) for shape in (left, right)]
    operands = [draw.feed(levels[0], np.uint8), draw.either(levels[1], np.uint8)]
    return node(op, [*operands, *(draw.either(draw.whole(0, 3), np.uint8) for _ in levels)])


def transform(draw: Draw) -> str:
    onesided = draw.whole(0, 1)
    if draw.pick(True, False):
        signal = draw.feed(draw.reals(2, 40, 1))
        hop, window = draw.either(draw.whole(1, 9)), draw.either(draw.reals(draw.whole(4, 16)))
        return node("STFT", [signal, hop, window], onesided=onesided)
    signal = draw.feed(draw.reals(2, 7, 8, 1 if onesided else draw.whole(1, 2)))
    inputs = [signal, draw.maybe(np.array(draw.whole(4, 11))), draw.either(draw.whole(1, 2))]
    return node("DFT", inputs, onesided=onesided, inverse=0 if onesided else draw.whole(0, 1))


def loop(draw: Draw) -> str:
    """Doubles a state, and may stop early once that is large."""
    stops = draw.pick(True, False)
    limit = draw.pick(2, 7, 40, *((2**63 - 1, None) if stops else ()))
    start = draw.feed(np.abs(draw.reals(2, 3)) + 0.1)
    factor = draw.either(1.25, np.float32)
    goes_on = f"Less (size, {draw.store(50, np.float32)})" if stops else "Identity (before)"
    inner = draw.pick(
        f"next = Mul (state, {factor})",
        f"""odd = Cast <to = 9> (parity)
            next = If (odd) <
              then_branch = a () => (float[?,?] r) {{ r = Mul (state, {factor}) }},
              else_branch = b () => (float[?,?] r) {{ r = Add (state, {start}) }}>""",
        f"""next = Loop ({draw.either(2)}, "", state) <
              body = c (int64 j, bool on, float[?,?] s) => (bool still, float[?,?] t) {{
                still = Identity (on)
                t = Mul (s, {factor}) }}>""",
    )
    count = '""' if limit is None else draw.either(limit)
    return f"""y0, y1, y2 = Loop ({count}, {draw.either(True)}, {start}) <
        body = step (int64 i, bool before, float[?,?] state)
            => (bool after, float[?,?] next, float[?,?] seen, int64 parity) {{
          parity = Mod (i, {draw.store(2)})
          {inner}
          seen = Neg (state)
          size = ReduceMax <keepdims = 0> (next)
          after = {goes_on} }}>"""


def growing_loop(draw: Draw) -> str:
    row = draw.feed(draw.reals(2, 1))
    return f"""y0 = Loop ({draw.store(draw.whole(0, 5))}, "", {row}) <
        body = step (int64 i, bool before, float[?,?] state) => (bool after, float[?,?] next) {{
          after = Identity (before)
          mean = ReduceL1 (state, {draw.store([1])})
          next = Concat <axis = 1> (state, mean) }}>"""


def scan(draw: Draw) -> str:
    steps = draw.pick(1, 5, 40)
    sequences = [draw.feed(draw.reals(steps, 3)), draw.feed(draw.reals(3, steps))]
    return f"""y0, y1 = Scan ({draw.either(draw.reals(3))}, {", ".join(sequences)}) <
        num_scan_inputs = 2, scan_input_axes = [0, -1],
        scan_input_directions = {draw.wholes(0, 1, 2)},
        scan_output_axes = {draw.wholes(-2, 1, 1)}, scan_output_directions = {draw.wholes(0, 1, 1)},
        body = step (float[3] state, float[3] a, float[3] b) => (float[3] next, float[3] seen) {{
          seen = Sub (state, b)
          sum = Add (seen, a)
          next = Tanh (sum) }}>"""


def function(draw: Draw) -> str:
    header = f'<domain: "local", opset_import: ["" : {draw.opset}, "local" : 1]>'
    draw.functions = f"""
        {header} Leak <slope: float = 0.25> (x) => (y) {{
          y = LeakyRelu <alpha: float = @slope> (x) }}
        {header} Twice <first> (x, negate) => (y, z) {{
          y = local.Leak <slope: float = @first> (x)
          z = If (negate) <
            then_branch = a () => (float[?] r) {{ r = Neg (y) }},
            else_branch = b () => (float[?] r) {{ r = local.Leak (y) }}> }}"""
    return f"""y0, t = local.Twice <first = 0.5> ({draw.feed(draw.reals(6))}, {draw.either(False)})
               y1, y2 = local.Twice <first = 3.0> (t, {draw.either(draw.pick(True, False))})"""


KINDS: list[Callable[[Draw], str]] = [
    *(recurrent, resize, grid_sample, roi_align, pool, columns_to_image, deformable_convolution),
    *(attention, unique, determinant, bits, quantization, integer_product, transform),
    *(roi_pool, loop, growing_loop, scan, function),
]


def write_case(folder: Path, seed: int) -> Case:
    draw = Draw(seed)
    kind = KINDS[seed % len(KINDS)]
    body = kind(draw)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {draw.opset}, "local" : 1]>'
        f"model () => () {{ {body} }} {draw.functions}"
    )
    graph = model.graph
    for name, array in draw.fed.items():
        shape: list[int | str] = list(array.shape)
        if array.ndim > 1 and seed // len(KINDS) % 2 == 1:
            shape[0] = f"first{shape[0]}"
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in draw.stored.items())
    names = [name for step in graph.node for name in step.output if name.startswith("y")]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    outputs = dict(zip(names, session.run(names, draw.fed), strict=True))
    target = folder / f"{kind.__name__}_{seed}"
    case = Case.write(target, draw.fed, outputs, model="model.onnx", rtol=1e-4, atol=2e-5)
    onnx.save(model, target / "model.onnx")
    return case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", type=Path, default=Path("build/bin/tenon"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=380)
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="keep the cases there")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = [write_case(args.write or Path(scratch), seed) for seed in range(args.seeds)]
        verdicts = pool.map(lambda case: case.run(args.tenon, args.device), cases)
        failures = [pair for pair in zip(cases, verdicts, strict=True) if pair[1].kind != "passed"]
    for case, verdict in failures:
        print(f"{case.folder.name} {verdict.kind}: {verdict.detail[:400]}")
    print(f"{len(cases) - len(failures)} passed, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
