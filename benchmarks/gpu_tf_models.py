#!/usr/bin/env python3
"""Time the TensorFlow benchmark models on the GPU, and how soon the first of them answers.

    gpu_tf_models.py --tenon build/bin/tenon [--models resnet50 unet] [--twins FILE]

--twins takes a --json of compare_gpu.py from the same card, and adds each model's time over that
of its ONNX twin. Every command starts with empty caches. The first answer is that of a plain
`tenon run`, and so in FP32.
"""

import argparse
import ctypes
import json
import sys
import tempfile
import time
from pathlib import Path

from fill_weights import model_names, write_case
from gpu_engine import Row, call, card_name, measure


def cuda_start_seconds() -> float:
    """What any program pays to open the driver and make a context."""
    started = time.monotonic()
    driver = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    if driver.cuInit(0) != 0 or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) != 0:
        sys.exit("CUDA does not start")
    return round(time.monotonic() - started, 2)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--models", nargs="+", default=model_names(), choices=model_names())
    parser.add_argument("--precision", default="fp16", choices=["fp16", "fp32"])
    parser.add_argument("--tune", help="seconds of tuning for each model")
    parser.add_argument("--twins", type=Path)
    args = parser.parse_args()

    twins = json.loads(args.twins.read_text()) if args.twins else []
    setting = {"card": card_name(), "batch": 1, "precision": args.precision}
    twin_us = {
        row["model"]: row["us"] for row in twins if row["ratio"] and setting.items() <= row.items()
    }
    allowed = 1e-4 if args.precision == "fp32" else 1e-2
    wrong = []
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            case = Path(folder)
            write_case(model, case)
            row: Row = {"model": model}
            if model == args.models[0]:
                words = ["run", case / "model.pb", "--input", f"input={case / 'in0.npy'}"]
                row["first_answer_s"] = call(args.tenon, *words)[1]
            row |= measure(args.tenon, case / "model.pb", args.precision, args.tune)
        if not row["error"] <= allowed:
            wrong.append(model)
        elif model in twin_us:
            row["over_twin"] = round(row["us"] / twin_us[model], 3)
        print(json.dumps(row), flush=True)
    print(json.dumps({"cuda_start_s": cuda_start_seconds(), "wrong": wrong}))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
