#!/usr/bin/env python3
"""Time Tenon beside the fastest PyTorch peer on the same GPU, in one run, and check its answers.

    compare_gpu.py --tenon build/bin/tenon [--batch 64] [--models resnet50 swin_t] [--json FILE]

A model whose output is off by more than the allowed relative error gets no ratio. While tuning,
--peers-from reuses the peer's times from an earlier --json of the same card; reported figures come
from a run without it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_engine import Row, card_name, measure

PEERS_SCRIPT = Path(__file__).with_name("gpu_peers.py")


def run_peers(args: argparse.Namespace, setting: Row, folder: Path) -> dict[str, Row]:
    command = [sys.executable, str(PEERS_SCRIPT), "--export", str(folder)]
    command += ["--batches", str(args.batch), "--precision", args.precision]
    command += ["--peers", *([] if args.peers_from else args.peers)]
    if args.models:
        command += ["--models", *args.models]
    lines = subprocess.check_output(command, text=True).splitlines()
    rows = [json.loads(line) for line in lines if line.startswith('{"model"')]
    if args.peers_from:
        earlier = json.loads(args.peers_from.read_text())
        rows = [row["peer"] for row in earlier if "peer" in row and setting.items() <= row.items()]
    # Slowest first, so that each model's fastest peer stays.
    return {row["model"]: row for row in sorted(rows, key=lambda row: -row["us"])}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--precision", default="fp16", choices=["fp16", "fp32"])
    parser.add_argument("--peers", nargs="+", default=["inductor"])
    parser.add_argument("--peers-from", type=Path)
    parser.add_argument("--tune", help="seconds of tuning for each model")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    setting = {"card": card_name(), "batch": args.batch, "precision": args.precision}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        peers = run_peers(args, setting, Path(folder))
        exported = sorted(path.name.rsplit("_b", 1)[0] for path in Path(folder).iterdir())
        for model in args.models or exported:
            row: Row = {"model": model, "ratio": None} | setting
            try:
                row["peer"] = peer = peers[model]
                case = Path(folder) / f"{model}_b{args.batch}"
                row |= measure(args.tenon, case / "model.onnx", args.precision, args.tune)
                allowed = 1e-4 if args.precision == "fp32" else 2 * peer["relative_error"]
                if row["error"] <= allowed:
                    row["ratio"] = round(peer["us"] / row["us"], 2)
            except KeyError as error:
                row["failed"] = repr(error)
            except subprocess.CalledProcessError as error:
                row["failed"] = error.stderr[-500:]
            rows.append(row)
            print(json.dumps(row), flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    ratios = [row["ratio"] for row in rows if row["ratio"]]
    if not ratios or len(ratios) < len(rows):
        print(f"{len(rows) - len(ratios)} of {len(rows)} models failed or gave wrong answers")
        return 1
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
