#!/usr/bin/env python3
"""Run the node tests of the onnx package, at their own tolerance, and count the outcomes.

No test may crash, give a wrong value, or be refused for a reason that is not listed here. Those
whose stored output is itself wrong are held to NumPy's, and counted apart. A run of all tests must
also give the table in docs/operators.md. With --write, the tests are saved as cases instead, which
--cases runs on a machine that has only numpy.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from cases import Array, Case, Verdict

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

# What a refusal must say, for each row of the table.
REASONS = {
    "Floats of 8 bits or fewer, and integers of 4 or 2": r"element type (float[48]|u?int[24])",
    "Strings, text and images to decode": r"type string|String|Regex|TfIdf|ImageDecoder",
    "Sequences and optionals": r"(sequences|optionals) are not|Sequence\w*, in|Optional\w*, in",
    "`ai.onnx.ml`": r"ai\.onnx\.ml\.",
    "Training, and random choices": r"\.training\.|training mode|Bernoulli|RandomUniformLike",
    "Opsets before 7": r"uses ONNX opset",
    "`BitCast` of reals": r"taking the bits of",
    "A rank that depends on data": r"the rank of the result depends|its branches give",
    "Ambiguous: see below": r"ONNX's text and its examples|ONNX Runtime differ|of ONNX differ",
}


def inverse_transform(signal: Array, *_: Array) -> Array:
    """The tests expect the rounding noise of one FP32 transform where the result is zero."""
    result = np.fft.ifft(signal[..., 0].astype(float) + 1j * signal[..., 1], axis=1)
    return np.stack([result.real, result.imag], -1).astype(np.float32)


def saturated_product(*operands: Array) -> Array:
    """The tests expect results to wrap round. Later releases of onnx saturate, as its text says."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (x.astype(float) for x in operands)
    levels = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale) + zero
    return np.asarray(levels.clip(-128, 127), np.int8)


# The tests whose expected output is wrong, and what computes the right one from their inputs.
ERRATA: dict[str, Callable[..., Array]] = {
    r"test_dft_inverse(_opset19)?": inverse_transform,
    r"test_qlinearmatmul_[23]D_int8_float(16|32)": saturated_product,
}
CORRECTED = "Differs from a stored output that is wrong: see below"


def correction_for(name: str) -> Callable[..., Array] | None:
    return next((right for tests, right in ERRATA.items() if re.fullmatch(tests, name)), None)


def read_arrays(test: Path, role: str, values: Sequence[Any]) -> dict[str, Array]:
    """The inputs or outputs that a .npy file can hold. Tenon takes and gives bfloat16 as FP32."""
    import onnx

    arrays = {}
    for number, value in enumerate(values):
        if value.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(test / "test_data_set_0" / f"{role}_{number}.pb")
            array = onnx.numpy_helper.to_array(tensor)
            if array.dtype.name == "bfloat16":
                arrays[value.name] = array.astype(np.float32)
            elif array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf":
                arrays[value.name] = array
    return arrays


def write_cases(folder: Path, pattern: str) -> None:
    import onnx
    from onnx.backend.test.loader import load_model_tests

    for test in load_model_tests(kind="node"):
        if re.search(pattern, test.name):
            source = Path(str(test.model_dir))
            graph = onnx.load(source / "model.onnx").graph
            inputs = read_arrays(source, "input", graph.input)
            outputs = read_arrays(source, "output", graph.output)
            if correction := correction_for(test.name):
                outputs = dict.fromkeys(outputs, correction(*inputs.values()))
            target = folder / test.name
            Case.write(target, inputs, outputs, model="model.onnx", rtol=test.rtol, atol=test.atol)
            shutil.copy(source / "model.onnx", target)


def outcome_of(name: str, verdict: Verdict) -> str | None:
    if verdict.kind == "refused":
        reasons = (row for row, words in REASONS.items() if re.search(words, verdict.detail))
        return next(reasons, None)
    if verdict.kind == "failed":
        return None
    return CORRECTED if correction_for(name) else "Passed"


def run_cases(folder: Path, args: argparse.Namespace) -> bool:
    cases = [case for case in Case.find([folder]) if re.search(args.only, case.folder.name)]
    counts: Counter[str | None] = Counter()
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = pool.map(lambda case: case.run(args.tenon, args.device), cases)
        for case, verdict in zip(cases, verdicts, strict=True):
            outcome = outcome_of(case.folder.name, verdict)
            counts[outcome] += 1
            if outcome is None or (args.verbose and verdict.kind != "passed"):
                print(f"{case.folder.name} {verdict.kind}: {verdict.detail[:400]}", flush=True)
    table = "".join(f"| {row} | {counts[row]:,} |\n" for row in ("Passed", CORRECTED))
    table += "".join(f"| Refused: {row} | {counts[row]} |\n" for row in REASONS)
    print(f"{table}{len(cases)} tests, {counts[None]} failed")
    if not args.only and table not in PAGE.read_text():
        print(f"{PAGE} has other counts")
        return False
    return bool(cases) and counts[None] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenon", type=Path, default=Path("build/bin/tenon"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes side by side")
    parser.add_argument("--only", default="", metavar="REGEX", help="just the tests of such names")
    parser.add_argument("--write", type=Path, metavar="FOLDER")
    parser.add_argument("--cases", type=Path, metavar="FOLDER")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every refusal")
    args = parser.parse_args()
    if args.write:
        write_cases(args.write, args.only)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        if not args.cases:
            write_cases(Path(scratch), args.only)
        return 0 if run_cases(args.cases or Path(scratch), args) else 1


if __name__ == "__main__":
    sys.exit(main())
