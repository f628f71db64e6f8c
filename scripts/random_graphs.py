#!/usr/bin/env python3
"""Compare Tenon with TensorFlow on seeded random graphs, or write those graphs as cases.

    random_graphs.py --tenon build/bin/tenon --seeds 0..2000
    random_graphs.py --write FOLDER --seeds 0..300

A case is a folder with a model, its inputs, TensorFlow's outputs and a `case.json` that lists
them, so it can be checked where TensorFlow is not installed.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# Before TensorFlow loads: its own kernels are the standard, and its notices are noise.
os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")

import numpy as np
import tensorflow as tf

from cases import Case
from random_layers import Draw, Tensor, UnsuitableError, draw_layer

TOLERANCE = 1e-4


@dataclass
class Step:
    apply: Callable[..., Tensor]
    operands: list[int]


def draw_join(draw: Draw, first: Tensor, second: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Brings two branches together, by whatever their shapes allow."""
    if first.ndim == second.ndim > 0:
        differing = [axis for axis in range(first.ndim) if first.shape[axis] != second.shape[axis]]
        if len(differing) == 1 or (not differing and draw.random() < 0.3):
            axis = differing[0] if differing else draw.axis(first)
            return lambda first, second: tf.concat([first, second], axis)
    combine = draw.choice([tf.add, tf.subtract, tf.maximum, lambda a, b: a * tf.sigmoid(b)])
    pairs = zip(reversed(first.shape), reversed(second.shape), strict=False)
    if second.ndim <= first.ndim and all(other in (1, extent) for extent, other in pairs):
        return lambda first, second: combine(first, second)

    def recycle(first: Tensor, second: Tensor) -> Tensor:
        repeated = tf.tile(tf.reshape(second, [-1]), [tf.size(first) // tf.size(second) + 1])
        return combine(first, tf.reshape(repeated[: tf.size(first)], tf.shape(first)))

    return recycle


def draw_steps(draw: Draw, values: list[Tensor]) -> list[Step]:
    """Appends each step's eager result to `values`."""
    steps = []
    for _ in range(draw.randint(4, 14)):
        latest = len(values) - 1
        if latest > 0 and draw.random() < 0.25:
            alike = [n for n in range(latest) if values[n].shape[:-1] == values[latest].shape[:-1]]
            other = draw.choice(alike) if alike else draw.randrange(latest)
            step = Step(draw_join(draw, values[latest], values[other]), [latest, other])
        else:
            source = latest if draw.random() < 0.75 else draw.randint(0, latest)
            step = Step(draw_layer(draw, values[source]), [source])
        steps.append(step)
        values.append(step.apply(*(values[number] for number in step.operands)))
    return steps


def build_graph(draw: Draw, sample: Tensor, steps: list[Step], outputs: list[int]) -> bytes:
    declared = [None if draw.random() < 0.4 else extent for extent in sample.shape[:-1]]
    if draw.flag():
        tf.compat.v1.enable_control_flow_v2()
    else:
        tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        tensors = [tf.compat.v1.placeholder(tf.float32, [*declared, sample.shape[-1]], "input")]
        for step in steps:
            tensors.append(step.apply(*(tensors[number] for number in step.operands)))
        for number in outputs:
            tf.identity(tensors[number], f"output_{number}")
    return bytes(graph.as_graph_def().SerializeToString(deterministic=True))


def write_case(seed: int, folder: Path) -> None:
    draw = Draw(seed)
    while True:
        shape = [
            draw.randint(1, 3),
            draw.randint(2, 8),
            draw.randint(2, 8),
            draw.choice([1, 3, 4, 8]),
        ]
        values = [tf.constant(draw.array(shape))]
        try:
            steps = draw_steps(draw, values)
            read = {number for step in steps for number in step.operands}
            outputs = [number for number in range(1, len(values)) if number not in read]
            model = build_graph(draw, values[0], steps, outputs)
            break
        except (UnsuitableError, ValueError, TypeError, NotImplementedError):
            # Nothing fitted, or TensorFlow wants an extent known when it builds the graph.
            continue
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(model)
    for number in [0, *outputs]:
        np.save(folder / f"{number}.npy", values[number].numpy())
    case = {
        "about": f"The random graph of seed {seed}.",
        "expected_by": f"TensorFlow {tf.__version__}",
        "model": "model.pb",
        "inputs": {"input": "0.npy"},
        "outputs": {f"output_{number}": f"{number}.npy" for number in outputs},
        "rtol": TOLERANCE,
        "atol": TOLERANCE,
    }
    (folder / "case.json").write_text(json.dumps(case), encoding="utf-8")


def parse_seeds(text: str) -> range:
    return range(*map(int, text.split("..")))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=parse_seeds, default=range(100), help="N, or FIRST..END")
    parser.add_argument("--tenon", type=Path, help="the program to compare with")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--write", type=Path, help="keep the cases in this folder")
    options = parser.parse_args()
    if not options.tenon and not options.write:
        parser.error("give --tenon, --write or both")
    tf.get_logger().setLevel("CRITICAL")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.debugging.disable_traceback_filtering()
    faults = 0
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.write or Path(scratch)) / f"seed_{seed:04}"
            write_case(seed, folder)
            fault = options.tenon and Case(folder).run(options.tenon, options.device).fault
        if fault:
            faults += 1
            print(f"seed {seed}: {fault}", flush=True)
    if options.tenon:
        print(f"{len(options.seeds) - faults} graphs agree, {faults} do not")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
