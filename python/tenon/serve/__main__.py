"""Serves an engine over the Open Inference Protocol, until it is interrupted."""

import argparse
import contextlib
import signal
import sys
from pathlib import Path

import tenon
from tenon.serve import run, shutdown


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tenon.serve", description=__doc__, argument_default=argparse.SUPPRESS
    )
    parser.add_argument("engine", type=Path, help="a file from `tenon build`")
    parser.add_argument("--name", help="the model's name in URLs; by default the file's")
    parser.add_argument("--host", help="by default 127.0.0.1")
    parser.add_argument("--port", type=int, help="by default 8000")
    parser.add_argument("--replicas", type=int, help="by default 1")
    parser.add_argument("--threads", type=int, help="cores for each replica; by default 1")
    parser.add_argument(
        "--gpus", type=float, help="for each replica; by default 1 if it uses one here"
    )
    parser.add_argument(
        "--plugin", dest="plugins", action="append", metavar="LIBRARY", help="may be repeated"
    )
    parser.add_argument("--max-batch", type=int, help="the most examples that share a run")
    parser.add_argument("--batch-wait", type=float, help="seconds to wait for more; by default 0")
    parser.add_argument("--max-request-bytes", type=int, help="by default 64 MiB")
    options = vars(parser.parse_args())
    options.setdefault("name", options["engine"].stem)
    try:
        print(f"Serving at {run(**options)}", flush=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                signal.pause()
    except tenon.Error as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    finally:
        shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main())
