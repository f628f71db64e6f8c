"""The wheel's `tenon` command. It lies outside the package, so that it starts without numpy."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "tenon" / "bin" / "tenon"
    # `tenon convert -p` runs a Python script, which must see this environment's packages.
    os.environ.setdefault("TENON_PYTHON", sys.executable)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["tenon", *sys.argv[1:]])
