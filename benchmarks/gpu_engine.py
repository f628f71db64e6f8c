"""Builds one case for the GPU with cold caches, and measures its engine."""

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]


def card_name() -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.check_output(command, text=True).strip()


def call(tenon: str, *words: object) -> tuple[subprocess.CompletedProcess[str], float]:
    """Runs a command with an empty cache. Returns what it printed, and its seconds."""
    with tempfile.TemporaryDirectory() as cache:
        command = [tenon, *map(str, words), "--device", "cuda", "--cache", cache]
        started = time.monotonic()
        finished = subprocess.run(command, capture_output=True, text=True, check=True)
        return finished, round(time.monotonic() - started, 2)


def measure(tenon: str, model: Path, precision: str, tune: str | None) -> Row:
    """The folder of `model` holds its input and its expected output, and gets its engine."""
    case = model.parent
    engine, given = case / "model.tenon", f"input={case / 'in0.npy'}"
    options = ["--precision", precision, *(["--tune", tune] if tune else [])]
    built, build_seconds = call(
        tenon, "build", model, "-o", engine, "--input", given, "-v", *options
    )
    arena, alive = re.findall(r"plan-memory: (\d+) bytes .* at most (\d+) alive", built.stderr)[0]

    call(tenon, "run", engine, "--input", given, "--output", f"output={case / 'got.npy'}")
    got, expected = np.load(case / "got.npy"), np.load(case / "out0.npy")
    report = json.loads(call(tenon, "bench", engine, "--input", given, "--json")[0].stdout)
    return {
        "us": report["median_us"],
        "error": float(np.linalg.norm(got - expected) / np.linalg.norm(expected)),
        "host_to_host_us": report["host_to_host_us"],
        "build_s": build_seconds,
        "load_s": report["build_s"],
        "memory_over_least": round(int(arena) / max(int(alive), 1), 3),
    }
