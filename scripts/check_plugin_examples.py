#!/usr/bin/env python3
"""Build the example plugins outside the tree, and run each from an engine in a fresh process.

check_plugin_examples.py --tenon build/bin/tenon [--device cuda] [--keep FOLDER]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt

ROOT = Path(__file__).resolve().parent.parent
Arrays = dict[str, npt.NDArray[np.float32]]


def build_plugins(folder: Path) -> None:
    shutil.copytree(ROOT / "examples/plugins", folder / "source", dirs_exist_ok=True)
    shutil.copytree(ROOT / "include", folder / "include", dirs_exist_ok=True)
    # CMake looks for nvcc on the path, which the toolkit's installer does not change.
    environment = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/local/cuda/bin"}
    for command in (
        ["cmake", "-S", "source", "-B", ".", f"-DTENON_INCLUDE_DIR={folder / 'include'}"],
        ["cmake", "--build", "."],
    ):
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def check(tenon: list[str], folder: Path, name: str, inputs: Arrays, expected: Arrays) -> None:
    def call(command: str, *words: str) -> subprocess.CompletedProcess[str]:
        line = [tenon[0], command, *words, *tenon[1:]]
        return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=600)

    plugin = ["--plugin", f"lib{name}.so"]
    given = []
    for tensor, values in inputs.items():
        np.save(folder / f"{tensor}.npy", values)
        given += ["--input", f"{tensor}={tensor}.npy"]
    engine = f"{name}.tenon"
    built = call("build", f"source/{name}.pbtxt", "-o", engine, "--tune", "1", *plugin, *given)
    assert built.returncode == 0, built.stderr

    refusal = call("run", engine, *given)
    assert refusal.returncode == 1, refusal.stderr
    assert f"the plugin '{name.title()}', which is not loaded" in refusal.stderr, refusal.stderr

    wanted = [f"--output={tensor}={tensor}.out.npy" for tensor in expected]
    done = call("run", engine, *plugin, *given, *wanted)
    assert done.returncode == 0, done.stderr
    for tensor, values in expected.items():
        np.testing.assert_allclose(np.load(folder / f"{tensor}.out.npy"), values, 1e-5, strict=True)
    print(f"{name}: right")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tenon", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="leave the libraries and engines in this folder")
    options = parser.parse_args()
    tenon = [str(options.tenon.resolve()), "--device", options.device]
    draw = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        build_plugins(folder)
        # Without its kernel the plugin would run on the host, and pass.
        has_kernel = b".nv_fatbin" in (folder / "libdistances.so").read_bytes()
        assert has_kernel or options.device == "cpu", "the CUDA kernel needs nvcc"

        table = np.arange(18, dtype=np.float32).reshape(3, 6)
        parts = dict(zip(["output", "output:1", "output:2"], np.split(table, 3, 1), strict=True))
        check(tenon, folder, "split", {"input": table}, parts)

        points = draw.standard_normal((70, 5), np.float32)
        centres = draw.standard_normal((9, 5), np.float32)
        gaps = np.linalg.norm(np.tanh(points)[:, None] - centres, axis=2)
        inputs = {"points": points, "centres": centres}
        check(tenon, folder, "distances", inputs, {"similarity": -gaps})
    return 0


if __name__ == "__main__":
    sys.exit(main())
