"""Cases: folders with a model, its inputs and its expected outputs. Needs only numpy.

A case.json has the keys `model`, `inputs` and `outputs` (each tensor's name and its .npy file),
`options` for the command line, and the tolerance: `rtol` and `atol`, or `max_relative_error`.
"""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]

REFUSED = 1


@dataclass(frozen=True)
class Verdict:
    kind: Literal["passed", "refused", "failed"]
    detail: str = ""

    @property
    def fault(self) -> str | None:
        return None if self.kind == "passed" else f"{self.kind}: {self.detail}"


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[str, Any] = json.loads((folder / "case.json").read_text("utf-8"))

    @staticmethod
    def write(folder: Path, inputs: Arrays, outputs: Arrays, **entries: object) -> "Case":
        folder.mkdir(parents=True, exist_ok=True)
        for role, arrays in (("inputs", inputs), ("outputs", outputs)):
            files = {name: f"{role}{number}.npy" for number, name in enumerate(arrays)}
            for name, file in files.items():
                np.save(folder / file, arrays[name])
            entries[role] = files
        (folder / "case.json").write_text(json.dumps(entries, indent=1))
        return Case(folder)

    @staticmethod
    def find(folders: Sequence[Path]) -> list["Case"]:
        files = sorted(path for folder in folders for path in folder.rglob("case.json"))
        return [Case(path.parent) for path in files]

    def arrays(self, role: str) -> dict[str, Array]:
        return {name: np.load(self.folder / file) for name, file in self.entries[role].items()}

    def call(self, tenon: Path, command: str, *words: str | Path) -> Verdict:
        """Runs a command of Tenon's on the model and its inputs."""
        line: list[str | Path] = [
            tenon.resolve(),
            command,
            self.entries["model"],
            *self.entries.get("options", []),
        ]
        for name, file in self.entries["inputs"].items():
            line += ["--input", f"{name}={file}"]
        try:
            done = subprocess.run(
                [*line, *words], cwd=self.folder, capture_output=True, timeout=600, check=False
            )
        except subprocess.TimeoutExpired:
            return Verdict("failed", "no answer")
        message = " ".join(done.stderr.decode(errors="replace").split())
        if done.returncode == REFUSED:
            return Verdict("refused", message)
        if done.returncode != 0:
            return Verdict("failed", f"exit status {done.returncode}: {message}")
        return Verdict("passed")

    def run(self, tenon: Path, device: str) -> Verdict:
        with tempfile.TemporaryDirectory() as scratch:
            names = self.entries["outputs"]
            files = {name: Path(scratch) / f"{number}.npy" for number, name in enumerate(names)}
            requests = [f"--output={name}={file}" for name, file in files.items()]
            verdict = self.call(tenon, "run", "--device", device, *requests)
            if verdict.kind != "passed":
                return verdict
            return self.judge({name: np.load(file) for name, file in files.items()})

    def judge(self, results: Arrays) -> Verdict:
        """Passes results that are the expected ones, and gives their largest absolute error."""
        if not self.entries["outputs"]:
            return Verdict("failed", "it runs, though its outputs have types that Tenon lacks")
        largest = 0.0
        for name, expected in self.arrays("outputs").items():
            if problem := self._difference(results[name], expected):
                return Verdict("failed", f"{name} {problem}")
            finite = np.isfinite(expected)
            errors = results[name][finite].astype(float) - expected[finite]
            largest = max(largest, np.abs(errors).max(initial=0))
        return Verdict("passed", f"largest error {largest:.2g}")

    def _difference(self, found: Array, expected: Array) -> str | None:
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return (
                f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
            )
        if "max_relative_error" in self.entries:
            wide = expected.astype(float)
            error = np.linalg.norm(found - wide) / np.linalg.norm(wide)
            return None if error <= self.entries["max_relative_error"] else f"is off by {error:.3g}"
        close = found == expected
        if expected.dtype.kind == "f":
            close = np.isclose(found, expected, self.entries["rtol"], self.entries["atol"], True)
        wrong = np.flatnonzero(~close)
        if wrong.size == 0:
            return None
        first = f"{found.flat[wrong[0]]} for {expected.flat[wrong[0]]} at {wrong[0]}"
        return f"differs in {wrong.size} of {found.size} values, such as {first}"
