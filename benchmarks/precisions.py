#!/usr/bin/env python3
"""Time some cases in several precisions, in interleaved rounds, and check their answers.

    precisions.py --tenon build/bin/tenon --device cuda --precisions fp16 int8 FOLDER...

A case is a folder with a model, its sample in0.npy and its output out0.npy, as fill_weights.py and
gpu_peers.py --export write them. Ratios are the first precision's time over each one's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


class Contender:
    def __init__(self, args: argparse.Namespace, case: Path, precision: str, scratch: Path) -> None:
        self.args, self.case, self.precision = args, case, precision
        self.engine = scratch / f"{case.name}.{precision}.tenon"
        self.times: list[float] = []

    def call(self, *words: object) -> str:
        options = ["--device", self.args.device, "--input", f"input={self.case / 'in0.npy'}"]
        options += ["--threads", self.args.threads] if self.args.threads else []
        return subprocess.check_output([self.args.tenon, *map(str, words), *options], text=True)

    def build(self) -> None:
        [model] = [*self.case.glob("model.pb"), *self.case.glob("model.onnx")]
        options = ["--precision", self.precision, "--max-error", self.args.max_error]
        self.call("build", model, "-o", self.engine, "--tune", self.args.tune, *options)
        result = self.engine.with_suffix(".npy")
        self.call("run", self.engine, "--output", f"output={result}")
        right = np.load(self.case / "out0.npy")
        self.error = float(np.linalg.norm(np.load(result) - right) / np.linalg.norm(right))

    def time(self) -> None:
        report = self.call("bench", self.engine, "--json", "--seconds", self.args.seconds)
        self.times.append(json.loads(report)["median_us"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--max-error", type=float, default=0.1)
    parser.add_argument("--tune", default="30")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", default="0.3")
    parser.add_argument("--jobs", type=int, default=1, help="builds at once; more tune worse")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        groups = [
            [Contender(args, case, precision, Path(scratch)) for precision in args.precisions]
            for case in args.cases
        ]
        everyone = [one for group in groups for one in group]
        list(pool.map(Contender.build, everyone))
        for group in groups:
            for one in group * args.rounds:
                one.time()
            for one in group:
                row = {
                    "model": one.case.name,
                    "precision": one.precision,
                    "us": statistics.median(one.times),
                    "ratio": round(statistics.median(np.divide(group[0].times, one.times)), 2),
                    "error": float(f"{one.error:.2g}"),
                }
                print(json.dumps(row), flush=True)
    return 0 if all(one.error <= args.max_error for one in everyone) else 1


if __name__ == "__main__":
    sys.exit(main())
