#!/usr/bin/env python3
"""Time one engine for a range of batches beside engines built for single batches.

    ranges.py --tenon build/bin/tenon --device cuda --precision fp16 [--batches 3 17 50]

The two engines take turns, and must agree. A ratio is the median, over the rounds, of the range
engine's time over the other's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from fill_weights import model_names, write_case


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--model", default="resnet50", choices=model_names())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=["fp16", "fp32"])
    parser.add_argument("--highest", type=int, default=64)
    parser.add_argument("--batches", type=int, nargs="+", default=[3, 17, 50])
    parser.add_argument("--tune", default="30", help="seconds for the engine of the whole range")
    parser.add_argument("--tune-each", default="30", help="seconds for an engine of one batch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", default="0.3", help="for one engine's turn")
    args = parser.parse_args()

    def tenon(*words: object) -> str:
        command = [args.tenon, *map(str, words), "--device", args.device]
        return subprocess.check_output(command, text=True)

    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder)
        write_case(args.model, case)
        example = np.load(case / "in0.npy")
        rest = "x".join(map(str, example.shape[1:]))

        def build(name: str, batches: object, tune: str) -> Path:
            options = ["--shape", f"input={batches}x{rest}", "--precision", args.precision]
            options += ["--tune", tune, "--cache", str(case / f"{name}.cache")]
            tenon("build", case / "model.pb", "-o", case / name, *options)
            return case / name

        def output_of(engine: Path) -> np.typing.NDArray[np.float32]:
            tenon("run", engine, "--input", given, "--output", f"output={case / 'got.npy'}")
            return np.asarray(np.load(case / "got.npy"))

        def median_us(engine: Path) -> float:
            report = tenon("bench", engine, "--input", given, "--seconds", args.seconds, "--json")
            return float(json.loads(report)["median_us"])

        given = f"input={case / 'batch.npy'}"
        ranged = build("range", f"1..{args.highest}", args.tune)
        for batch in args.batches:
            images = np.random.default_rng(batch).standard_normal((batch, *example.shape[1:]))
            np.save(case / "batch.npy", (images * example.std()).astype(np.float32))
            single = build(f"single{batch}", batch, args.tune_each)
            expected = output_of(single)
            error = np.linalg.norm(output_of(ranged) - expected) / np.linalg.norm(expected)
            if not error < (1e-2 if args.precision == "fp16" else 1e-4):
                sys.exit(f"at batch {batch} the engines differ by {error:.2g}")
            rounds = [(median_us(ranged), median_us(single)) for _ in range(args.rounds)]
            row = {
                "batch": batch,
                "range_us": statistics.median(times[0] for times in rounds),
                "single_us": statistics.median(times[1] for times in rounds),
                "ratio": round(statistics.median(times[0] / times[1] for times in rounds), 2),
            }
            print(json.dumps(row), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
