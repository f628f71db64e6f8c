"""Runs a case: a folder with a model, its tensors, and a `case.json` that lists them."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np


def find_fault(folder: Path, tenon: Path, device: str) -> str | None:
    case: dict[str, Any] = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(tenon), "run", case["model"], "--device", device]
        for name, file in case["inputs"].items():
            command += ["--input", f"{name}={file}"]
        for name, file in case["outputs"].items():
            command += ["--output", f"{name}={scratch}/{file}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            return f"exit status {done.returncode}: {done.stderr.strip()}"
        for name, file in case["outputs"].items():
            found, expected = np.load(Path(scratch) / file), np.load(folder / file)
            if (found.dtype, found.shape) != (expected.dtype, expected.shape):
                return f"{name} is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
            if not np.allclose(found, expected, case["rtol"], case["atol"]):
                return f"{name} is off by up to {np.max(np.abs(found - expected)):.3g}"
    return None
