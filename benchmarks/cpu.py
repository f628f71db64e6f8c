#!/usr/bin/env python3
"""Time Tenon beside its peers on the CPU, and check every answer. Needs numpy and tensorflow.

    cpu.py --tenon build/bin/tenon [--models resnet50 unet] [--threads 2] [--json FILE]

A model is one of the benchmark models, or a folder whose `case.json` lists a frozen graph, its
inputs and its expected outputs.

All contenders are pinned to the same cores, have as many threads, and take turns, so that a slow
spell of the machine falls on all of them. A round gives the median time of one run. A contender's
figure is the median of its rounds; a ratio, a peer's time over Tenon's, is the median of the
rounds' ratios. A model that anyone gets wrong is not timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fill_weights import model_names, write_case

Outputs = list[NDArray[Any]]


class Case:
    """A frozen graph, with the files of its inputs and expected outputs by tensor name."""

    def __init__(self, folder: Path) -> None:
        listed = json.loads((folder / "case.json").read_text())
        self.model: Path = folder / listed["model"]
        self.inputs = {name: folder / file for name, file in listed["inputs"].items()}
        self.outputs = {name: folder / file for name, file in listed["outputs"].items()}
        self.tolerances = (listed["rtol"], listed["atol"])

    def accepts(self, outputs: Outputs) -> bool:
        return all(
            output.shape == expected.shape and np.allclose(output, expected, *self.tolerances)
            for output, expected in zip(outputs, map(np.load, self.outputs.values()), strict=True)
        )


class Contender(Protocol):
    """One runtime, ready to run one case."""

    def outputs(self) -> Outputs: ...

    def median_us(self, seconds: float) -> float: ...


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The median microseconds of a call, after a warm-up as long as `tenon bench` has."""

    def times_within(limit: float) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + limit
        while (started := time.perf_counter()) < deadline or len(times) < 3:
            call()
            times.append(time.perf_counter() - started)
        return times

    times_within(0.15 * seconds)
    return 1e6 * statistics.median(times_within(0.85 * seconds))


class Tenon:
    def __init__(self, case: Case, args: argparse.Namespace, scratch: Path) -> None:
        self.program = args.tenon
        self.options = ["--device", "cpu", "--threads", str(args.threads)]
        self.options += [f"--input={name}={file}" for name, file in case.inputs.items()]
        self.saved = {name: scratch / f"got{place}.npy" for place, name in enumerate(case.outputs)}
        self.engine = scratch / "model.tenon"
        build = [
            "build",
            case.model,
            "-o",
            self.engine,
            *(f"--output={name}" for name in self.saved),
        ]
        started = time.perf_counter()
        self.call(*build, "--tune", 0)
        self.plan_seconds = time.perf_counter() - started
        self.call(*build, "--tune", args.tune)

    def call(self, *words: object) -> str:
        return subprocess.check_output([self.program, *map(str, words), *self.options], text=True)

    def outputs(self) -> Outputs:
        self.call(
            "run", self.engine, *(f"--output={name}={file}" for name, file in self.saved.items())
        )
        return [np.load(file) for file in self.saved.values()]

    def median_us(self, seconds: float) -> float:
        report = json.loads(self.call("bench", self.engine, "--seconds", seconds, "--json"))
        return float(report["median_us"])


class TensorFlow:
    """The frozen graph as a function at a fixed shape, with Grappler and oneDNN."""

    def __init__(self, case: Case, args: argparse.Namespace) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        import tensorflow as tf

        tf.config.set_visible_devices([], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(args.threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        graph = tf.compat.v1.GraphDef.FromString(case.model.read_bytes())
        self.inputs = [tf.constant(np.load(file)) for file in case.inputs.values()]
        fed = [with_port(name) for name in case.inputs]
        fetched = [with_port(name) for name in case.outputs]
        # Unlike tf.function, this adds no control edges, which TensorFlow 1's loops cannot take.
        self.function = tf.compat.v1.wrap_function(
            lambda *given: tf.import_graph_def(graph, dict(zip(fed, given, strict=True)), fetched),
            [tf.TensorSpec.from_tensor(tensor) for tensor in self.inputs],
        )

    def outputs(self) -> Outputs:
        return [np.asarray(output) for output in self.function(*self.inputs)]

    def median_us(self, seconds: float) -> float:
        return time_calls(lambda: self.function(*self.inputs), seconds)


def with_port(name: str) -> str:
    return name if ":" in name else f"{name}:0"


PEERS: dict[str, Callable[[Case, argparse.Namespace], Contender]] = {"tensorflow": TensorFlow}


def measure(model: str, args: argparse.Namespace) -> dict[str, Any]:
    row = {"model": Path(model).name, "threads": args.threads}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if model in model_names():
            write_case(model, scratch)
        case = Case(scratch if model in model_names() else Path(model))
        tenon = Tenon(case, args, scratch)
        contenders: dict[str, Contender] = {"tenon": tenon}
        contenders |= {peer: PEERS[peer](case, args) for peer in args.peers}
        if wrong := [name for name, one in contenders.items() if not case.accepts(one.outputs())]:
            return row | {"wrong": wrong}
        rounds = [
            {name: one.median_us(args.seconds) for name, one in contenders.items()}
            for _ in range(args.rounds)
        ]
    return row | {
        "us": {name: statistics.median(times[name] for times in rounds) for name in contenders},
        "ratios": {
            peer: statistics.median(times[peer] / times["tenon"] for times in rounds)
            for peer in args.peers
        },
        "plan_s": tenon.plan_seconds,
        "rounds": rounds,
    }


def describe(row: dict[str, Any]) -> str:
    if "wrong" in row:
        return f"{row['model']:16} wrong output from {', '.join(row['wrong'])}"
    cells = [f"{row['model']:16} tenon {row['us']['tenon'] / 1000:8.2f} ms"]
    for peer, ratio in row["ratios"].items():
        cells.append(f"{peer} {row['us'][peer] / 1000:8.2f} ms {ratio:5.2f}x")
    return "   ".join([*cells, f"planned in {row['plan_s']:.2f} s"])


def main() -> int:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--models", nargs="+", default=model_names())
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1, help="for one contender's turn")
    parser.add_argument("--tune", type=float, default=30, help="seconds of tuning for each model")
    parser.add_argument("--json", type=Path, help="also write every round's times here")
    args = parser.parse_args()
    if not 1 <= args.threads <= len(cores):
        parser.error(f"--threads must be from 1 to {len(cores)}, the cores that may be used")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.sched_setaffinity(0, cores[: args.threads])

    rows = []
    for model in args.models:
        rows.append(measure(model, args))
        print(describe(rows[-1]), flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    if any("wrong" in row for row in rows):
        return 1
    for peer in args.peers:
        ratios = [row["ratios"][peer] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"against {peer}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
