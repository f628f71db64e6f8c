#!/usr/bin/env python3
"""Convert the models of some cases to ONNX, check the files, and run them in ONNX Runtime.

A case passes if onnx.checker accepts the file and the outputs are the expected ones. Tenon may
refuse a model, but at most one in twenty; a case that it must refuse anyway is left out.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import onnxruntime

from cases import Arrays, Case, Verdict


def run_in_runtime(path: Path, inputs: Arrays, outputs: list[str]) -> Arrays:
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    # Users may add or leave out the ":0" of TensorFlow's names.
    given = {name.removesuffix(":0"): array for name, array in inputs.items()}
    feed = {}
    for value in onnx.load(path, load_external_data=False).graph.input:
        kind = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feed[value.name] = given[value.name.removesuffix(":0")].astype(kind)
    return dict(zip(outputs, session.run(outputs, feed), strict=True))


def check(case: Case, tenon: Path) -> Verdict:
    outputs = list(case.entries["outputs"])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        verdict = case.call(tenon, "convert", "-q", "-o", path, *(f"-O{name}" for name in outputs))
        if verdict.kind != "passed":
            return verdict
        try:
            return case.judge(run_in_runtime(path, case.arrays("inputs"), outputs))
        except Exception as failure:  # ONNX Runtime's errors share no narrower class.
            return Verdict("failed", " ".join(repr(failure).split()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of cases")
    parser.add_argument("--tenon", type=Path, default=Path("build/bin/tenon"))
    args = parser.parse_args()
    cases = [case for case in Case.find(args.folders) if case.entries.get("outputs")]
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = pool.map(lambda case: check(case, args.tenon), cases)
        for case, verdict in zip(cases, verdicts, strict=True):
            counts[verdict.kind] += 1
            if verdict.kind != "passed":
                print(f"{case.folder.name} {verdict.kind}: {verdict.detail[:400]}", flush=True)
    print(f"{counts['passed']} passed, {counts['refused']} refused, {counts['failed']} failed")
    return 0 if cases and counts["failed"] == 0 and counts["refused"] <= len(cases) / 20 else 1


if __name__ == "__main__":
    sys.exit(main())
