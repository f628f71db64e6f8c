#!/usr/bin/env python3
"""Run clang-tidy on the translation units that have changed since they last passed.

A pass is remembered by the content of the file, of every header that it includes, of its flags and
of the configuration. The stamps lie in the user's cache folder, and all clones share them.

Most of clang-tidy's time goes into the standard headers, so it reads as one the files that the
build compiles as one.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
STAMPS = CACHE_HOME / "tenon-dev" / "tidy"
# The build's flags are for g++, which has warnings that clang does not know.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    # The compiler and its arguments, without the output file.
    command: list[str]
    # What the compiler is given: the source, or the file in which CMake joins it with others.
    compiled: Path

    @property
    def flags(self) -> list[str]:
        """Without the compiler, and the `-c SOURCE` at the end."""
        return self.command[1:-2]


def parts_of(source: Path) -> list[Path]:
    """The files that CMake has joined into this one, or else itself."""
    if source.parent.name != "Unity":
        return [source]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', source.read_text())]


def read_units(build: Path) -> list[Unit]:
    """The project's own translation units, without the generated ones."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, command = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        for part in parts_of(source):
            if not part.is_relative_to(build):
                own_command = [*command[:-1], str(part)]
                units[part] = Unit(part, Path(entry["directory"]), own_command, source)
    return [units[source] for source in sorted(units)]


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tidy_version() -> str:
    # Later lines name the host's processor.
    return subprocess.check_output([TIDY[0], "--version"], text=True).splitlines()[0]


def stamp_of(unit: Unit) -> Path:
    rule = subprocess.check_output([*unit.command, "-M"], cwd=unit.directory, text=True)
    files = [unit.directory / name for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    configurations = [folder / ".clang-tidy" for folder in unit.source.parents]
    files += [path for path in configurations if path.is_relative_to(ROOT) and path.exists()]
    facts = [tidy_version(), *TIDY, *unit.command]
    facts += [f"{path} {digest_of(path)}" for path in files]
    key = "\n".join(facts).replace(f"{ROOT}/", "")
    return STAMPS / hashlib.sha256(key.encode()).hexdigest()


def form_batches(units: list[Unit]) -> list[list[Unit]]:
    batches: defaultdict[Path, list[Unit]] = defaultdict(list)
    for unit in units:
        batches[unit.compiled].append(unit)
    return list(batches.values())


def run_tidy(batch: list[Unit]) -> subprocess.CompletedProcess[str]:
    *others, last = batch
    included = [f"-include{unit.source}" for unit in others]
    allowed = ["--checks=-bugprone-suspicious-include"] if others else []
    command = [*TIDY, *allowed, str(last.source), "--", *last.flags, *included]
    return subprocess.run(command, cwd=last.directory, capture_output=True, text=True)


def check(batch: list[Unit], stamps: dict[Path, Path]) -> int:
    """Returns how many fail. Only a file that is read alone can fail, since names may clash."""
    done = run_tidy(batch)
    if done.returncode == 0:
        for unit in batch:
            stamps[unit.source].touch()
        return 0
    if len(batch) == 1:
        print(f"{batch[0].source.relative_to(ROOT)}:\n{done.stdout or done.stderr}", flush=True)
        return 1
    named = [
        unit for unit in batch if re.search(rf"{re.escape(str(unit.source))}:.*error", done.stdout)
    ]
    rest = [unit for unit in batch if unit not in named]
    parts = [*([unit] for unit in named), rest] if named else [batch[::2], batch[1::2]]
    return sum(check(part, stamps) for part in parts if part)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="sources or folders; by default all")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a built tree")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    build = args.build.resolve()
    if not (build / "compile_commands.json").exists():
        parser.error(f"{build} has no compile_commands.json: build the project first")

    known = read_units(build)
    units = []
    for path in args.paths or [ROOT]:
        within = [unit for unit in known if unit.source.is_relative_to(path.resolve())]
        if not within:
            parser.error(f"{path} holds no translation unit of the build")
        units += [unit for unit in within if unit not in units]

    STAMPS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        stamps = dict(zip([unit.source for unit in units], pool.map(stamp_of, units), strict=True))
        due = [unit for unit in units if not stamps[unit.source].exists()]
        failed = sum(pool.map(lambda batch: check(batch, stamps), form_batches(due)))
    print(
        f"clang-tidy: {len(due) - failed} passed, {failed} failed, {len(units) - len(due)} skipped"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
