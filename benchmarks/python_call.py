"""Times what Python adds to a run, and to start-up.

A tiny model is run in turns through the C++ API (`Engine.benchmark`) and through `Engine.run`. For
tensors on a GPU, the C++ figure is that of `enqueue`, from the program `enqueue_cost`.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tenon

MODEL = Path(__file__).resolve().parent.parent / "examples" / "digits" / "model.pb"
# Short rounds, since a shared machine changes speed within a second.
ROUNDS = 21


def median_us(call: Callable[[], object], settle: Callable[[], object]) -> float:
    times = []
    for _ in range(300):
        start = time.perf_counter_ns()
        call()
        times.append((time.perf_counter_ns() - start) / 1000)
        settle()
    return statistics.median(times)


def compare(
    title: str,
    engine: tenon.Engine,
    image: Any,
    cpp_us: Callable[[], float],
    settle: Callable[[], object] = lambda: None,
) -> None:
    inputs = {"image": image}
    rounds = [(cpp_us(), median_us(lambda: engine.run(inputs), settle)) for _ in range(ROUNDS)]
    cpp, python = (statistics.median(times) for times in zip(*rounds, strict=True))
    added = statistics.median(python - cpp for cpp, python in rounds)
    print(f"{title}: C++ {cpp:.1f} us, Python {python:.1f} us, {added:+.1f} us within a round")


def import_seconds() -> float:
    code = (
        "import numpy, time; t = time.perf_counter(); import tenon; print(time.perf_counter() - t)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(9)]
    return statistics.median(map(float, runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--torch", action="store_true", help="time PyTorch's tensors too")
    parser.add_argument("--enqueue-cost", default="build/bin/enqueue_cost")
    args = parser.parse_args()

    print(f"import tenon, after numpy: {1000 * import_seconds():.0f} ms")
    engine = tenon.build(MODEL, device=args.device, threads=1, tune=2)
    image = np.zeros((1, 8, 8, 1), np.float32)

    def host_us() -> float:
        return engine.benchmark(seconds=0.02).host_to_host_us

    def enqueue_us() -> float:
        return float(subprocess.check_output([args.enqueue_cost, MODEL]))

    compare("numpy", engine, image, host_us)
    if args.torch:
        import torch

        compare("PyTorch on the host", engine, torch.tensor(image), host_us)
        if args.device == "cuda":
            on_gpu = torch.tensor(image).cuda()
            compare("PyTorch on the GPU", engine, on_gpu, enqueue_us, torch.cuda.synchronize)


if __name__ == "__main__":
    main()
