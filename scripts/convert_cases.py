#!/usr/bin/env python3
"""Copy cases with their models converted by Tenon, so that running the copies tests the writer.

convert_cases.py --tenon build/bin/tenon --to uff --write FOLDER CASES...
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def convert(tenon: Path, source: Path, target: Path, extension: str) -> str | None:
    """Returns what went wrong, if anything did. A case that expects a refusal is left out."""
    case = json.loads((source / "case.json").read_text(encoding="utf-8"))
    if "outputs" not in case:
        return None
    target.mkdir(parents=True, exist_ok=True)
    model = target / f"model.{extension}"
    command: list[str | Path] = [tenon, "convert", case["model"], "-q", "-o", model]
    command += case.pop("options", [])
    command += [f"--output-node={name}" for name in case["outputs"]]
    done = subprocess.run(command, cwd=source, capture_output=True, text=True, timeout=600)
    if done.returncode != 0:
        return done.stderr.strip()
    case["model"] = model.name
    for role in ("inputs", "outputs"):
        case[role] = {name: str(source / file) for name, file in case[role].items()}
    (target / "case.json").write_text(json.dumps(case), encoding="utf-8")
    return None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of cases")
    parser.add_argument("--tenon", type=Path, required=True)
    parser.add_argument("--to", default="uff", help="the extension to convert to")
    parser.add_argument("--write", type=Path, required=True)
    options = parser.parse_args()
    failed = False
    for folder in options.folders:
        for description in sorted(folder.resolve().rglob("case.json")):
            source = description.parent
            target = options.write.resolve() / source.parent.name / source.name
            if fault := convert(options.tenon.resolve(), source, target, options.to):
                failed = True
                print(f"{source.name}: {fault}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
