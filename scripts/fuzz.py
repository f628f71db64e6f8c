#!/usr/bin/env python3
"""Fuzz each of Tenon's readers, starting from small files of the project's own.

It needs the `fuzz` preset built, and the packages of .ci/requirements.txt. FOLDER keeps each
target's corpus, log and findings, so a later run goes on from there.
"""

import argparse
import os
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
TARGETS = ["graph_def", "uff", "onnx", "table", "npy", "engine", "ir_text"]
MAX_BYTES = 16384


def graph_of(engine: bytes) -> bytes:
    """The IR text in an engine's manifest, up to the end of its last line."""
    start = engine.index(b"%0 = ")
    return engine[start : engine.index(b"\n", engine.index(b"\nreturn ", start) + 1)]


def write_seeds(tenon: Path, folder: Path) -> None:
    corpus = {target: folder / target for target in TARGETS}
    for path in corpus.values():
        path.mkdir(parents=True)
    for script, count in (("random_graphs", "60"), ("random_onnx", "200")):
        command = [
            sys.executable,
            f"{ROOT}/scripts/{script}.py",
            "--seeds",
            count,
            f"--tenon={tenon}",
        ]
        subprocess.run([*command, "--write", folder / script], check=True, capture_output=True)

    def write(*words: str | Path) -> None:
        # Some models cannot be written in every format.
        subprocess.run([tenon, *words], capture_output=True, check=False)

    for model in sorted(folder.glob("random_*/*/model.*")):
        name = f"{model.parent.name}{model.suffix}"
        shutil.copy(model, corpus["onnx" if model.suffix == ".onnx" else "graph_def"] / name)
        write("build", model, "--tune=0", "--device=cpu", "-o", corpus["engine"] / name)
        if model.suffix == ".pb":
            write("convert", model, "-o", corpus["graph_def"] / f"{name}txt")
            write("convert", model, "--text", "-o", corpus["uff"] / f"{name}.uff")
    for engine in corpus["engine"].iterdir():
        (corpus["ir_text"] / engine.name).write_bytes(graph_of(engine.read_bytes()))
    for number, index in enumerate((ROOT / "tests" / "data").rglob("*.index")):
        shutil.copy(index, corpus["table"] / f"{number}.index")
    # A block of one entry.
    (corpus["table"] / "block").write_bytes(b"\0\3\5keyvalue" + struct.pack("<II", 0, 1))
    for number, dtype in enumerate(["<f4", ">f8", "<f2", "<i8", "u1", "?"]):
        np.save(corpus["npy"] / f"{number}.npy", np.ones((3, 2, 1)[:number], dtype, order="F"))


def fuzz(target: str, args: argparse.Namespace) -> bool:
    log = args.folder / f"{target}.log"
    command = [args.build / "bin" / "tenon_fuzz", args.folder / target]
    command += [f"-max_total_time={args.seconds}", f"-max_len={MAX_BYTES}"]
    command += ["-rss_limit_mb=2048", "-timeout=10", f"-artifact_prefix={args.folder}/{target}-"]
    with log.open("w") as output:
        environment = os.environ | {"TENON_FUZZ_TARGET": target}
        done = subprocess.run(command, stderr=output, env=environment, check=False)
    last_line = log.read_text(errors="replace").splitlines()[-1]
    print(f"{target}: {last_line if done.returncode == 0 else f'FAILED, see {log}'}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    args = parser.parse_args()
    if not args.folder.exists():
        write_seeds(args.build / "bin" / "tenon", args.folder)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda target: fuzz(target, args), args.targets))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
