#!/usr/bin/env python3
"""Time Tenon beside its peers on the CPU, and check every answer.

Needs the wheel, and the peers: tensorflow, onnxruntime, tf2onnx, openvino and ai-edge-litert.

    cpu.py [--models resnet50 unet] [--threads 2] [--json FILE]

A model is one of the benchmark models, or a folder whose `case.json` lists a frozen graph or an
ONNX model, its inputs and its expected outputs.

All contenders are called from Python, are pinned to the same cores and have as many threads. They
take turns, so that a slow spell of the machine falls on all of them.

A round gives the median time of one run. A contender's figure is the median of its rounds; a ratio,
a peer's time over Tenon's, is the median of the rounds' ratios. A peer that cannot take a model, or
gets it wrong, is left out for that model.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import tenon

from cpu_peers import PEERS, READ_ONNX, Call, Outputs, outputs_of, time_calls
from fill_weights import model_names, write_case


class Case:
    """A frozen graph, with the files of its inputs and expected outputs by tensor name."""

    def __init__(self, folder: Path) -> None:
        listed = json.loads((folder / "case.json").read_text())
        self.model: Path = folder / listed["model"]
        self.inputs = {name: folder / file for name, file in listed["inputs"].items()}
        self.outputs = {name: folder / file for name, file in listed["outputs"].items()}
        self.tolerances = (listed["rtol"], listed["atol"])

    def load_inputs(self) -> dict[str, Any]:
        return {name: np.load(file) for name, file in self.inputs.items()}

    def repeat(self, times: int, folder: Path) -> None:
        """Makes a larger batch of the same examples."""
        for role, files in ("in", self.inputs), ("out", self.outputs):
            for place, (name, file) in enumerate(files.items()):
                files[name] = folder / f"repeated_{role}{place}.npy"
                np.save(files[name], np.concatenate([np.load(file)] * times))

    def accepts(self, outputs: Outputs) -> bool:
        return all(
            output.shape == expected.shape and np.allclose(output, expected, *self.tolerances)
            for output, expected in zip(outputs, map(np.load, self.outputs.values()), strict=True)
        )


def ready_tenon(case: Case, args: argparse.Namespace, tune: float) -> Call:
    inputs = case.load_inputs()
    engine = tenon.build(
        case.model,
        samples=inputs,
        outputs=list(case.outputs),
        device="cpu",
        threads=args.threads,
        tune=tune,
    )
    return lambda: engine.run(inputs).values()


def ready_peers(case: Case, args: argparse.Namespace) -> dict[str, Call]:
    inputs = case.load_inputs()
    calls = {}
    for peer in args.peers:
        if case.model.suffix == ".onnx" and peer not in READ_ONNX:
            continue
        try:
            call = PEERS[peer](case.model, inputs, list(case.outputs), args.threads)
            if not case.accepts(outputs_of(call)):
                raise ValueError("its answer is wrong")
            calls[peer] = call
        except ImportError:
            raise
        except Exception as failure:  # Each has its own classes.
            print(f"{peer} is left out: {str(failure)[:200]}", file=sys.stderr)
    return calls


def measure(model: str, args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if model in model_names():
            write_case(model, scratch)
        case = Case(scratch if model in model_names() else Path(model))
        if args.batch > 1:
            case.repeat(args.batch, scratch)
        started = time.perf_counter()
        ready_tenon(case, args, tune=0)
        plan_seconds = time.perf_counter() - started
        own = ready_tenon(case, args, args.tune)
        if not case.accepts(outputs_of(own)):
            sys.exit(f"{model}: Tenon's answer is wrong")
        peers = ready_peers(case, args)
        calls = {"tenon": own, **peers}
        rounds = [
            {name: time_calls(call, args.seconds) for name, call in calls.items()}
            for _ in range(args.rounds)
        ]
    return {
        "model": Path(model).name,
        "threads": args.threads,
        "us": {name: statistics.median(times[name] for times in rounds) for name in calls},
        "ratios": {
            peer: statistics.median(times[peer] / times["tenon"] for times in rounds)
            for peer in peers
        },
        "plan_s": plan_seconds,
        "rounds": rounds,
    }


def describe(row: dict[str, Any]) -> str:
    cells = [f"{row['model']:16} tenon {row['us']['tenon'] / 1000:8.3f} ms"]
    cells += [f"{peer} {ratio:5.2f}x" for peer, ratio in row["ratios"].items()]
    return "   ".join([*cells, f"planned in {row['plan_s']:.2f} s"])


def main() -> int:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=model_names())
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--batch", type=int, default=1, help="how often to repeat the examples")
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
    ratios = [min(row["ratios"].values()) for row in rows if row["ratios"]]
    if not ratios:
        sys.exit("every peer is left out")
    mean = statistics.geometric_mean(ratios)
    print(f"against the fastest peer of each: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
