"""usage: python -m tenon.compat SCRIPT [ARGUMENT...]

Runs a script for TensorRT, uff and graphsurgeon on Tenon, with TensorFlow 1's API as `tensorflow`.
"""

import runpy
import sys
from pathlib import Path

from tenon.compat import install

if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        print(__doc__, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    install()
    runpy.run_path(sys.argv[0], run_name="__main__")
