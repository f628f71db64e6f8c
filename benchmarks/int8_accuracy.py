#!/usr/bin/env python3
"""Calibrate a trained ResNet-18 for INT8 on some photographs, and check it on others.

    int8_accuracy.py FOLDER --write PHOTOGRAPH...
    int8_accuracy.py FOLDER --tenon build/bin/tenon [--device cuda] [--max-error 0.1]

--write needs torch, timm and Pillow. It exports timm/resnet18.a1_in1k and saves random crops: those
of every other photograph to calibrate on, and the rest to test on. Checking needs only numpy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIDE = 224
CROPS = 8


def write(folder: Path, photographs: list[Path]) -> None:
    import timm
    import torch
    from PIL import Image

    class FromPixels(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = timm.create_model("resnet18.a1_in1k", pretrained=True)

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            config = self.network.pretrained_cfg
            image = (pixels / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
            logits: torch.Tensor = self.network(image.permute(0, 3, 1, 2))
            return logits

    random = np.random.default_rng(0)

    def crop(image: Image.Image) -> np.typing.NDArray[np.uint8]:
        side = int(min(image.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
        return np.asarray(image.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))

    (folder / "calibration").mkdir(parents=True)
    tests = []
    for number, path in enumerate(photographs):
        image = Image.open(path).convert("RGB")
        crops = np.stack([crop(image) for _ in range(CROPS)])
        if number % 2 == 0:
            np.save(folder / "calibration" / f"{number}.npy", crops)
        else:
            tests.append(crops)
    np.save(folder / "tests.npy", np.stack(tests))
    torch.onnx.export(
        FromPixels().eval(),
        (torch.from_numpy(tests[0]),),
        folder / "model.onnx",
        input_names=["pixels"],
        output_names=["logits"],
        external_data=False,
    )


def logits_of(
    args: argparse.Namespace, scratch: Path, *options: str
) -> tuple[np.typing.NDArray[np.float32], str]:
    """For each test photograph and crop; and what the build printed."""

    def call(*words: object) -> str:
        command = [args.tenon, *map(str, words), "--device", args.device]
        return subprocess.check_output(command, text=True)

    engine, pixels, logits = scratch / "engine.tenon", scratch / "in.npy", scratch / "out.npy"
    report = call("build", args.folder / "model.onnx", "-o", engine, *options)
    found = []
    for crops in np.load(args.folder / "tests.npy"):
        np.save(pixels, crops)
        call("run", engine, "--input", f"pixels={pixels}", "--output", f"logits={logits}")
        found.append(np.load(logits))
    return np.stack(found), report


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", type=Path, nargs="+", metavar="PHOTOGRAPH")
    parser.add_argument("--tenon")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--max-error", type=float, nargs="+", default=[0.03])
    parser.add_argument("--tune", default="5")
    args = parser.parse_args()
    if args.write:
        write(args.folder, args.write)
        return 0

    is_met = True
    with tempfile.TemporaryDirectory() as scratch:
        right, _ = logits_of(args, Path(scratch), "--tune", "0")
        for budget in args.max_error:
            options = ["--precision", "int8", "--max-error", str(budget), "--tune", args.tune]
            options += ["--samples", str(args.folder / "calibration")]
            found, report = logits_of(args, Path(scratch), *options)
            errors = np.linalg.norm(found - right, axis=(1, 2)) / np.linalg.norm(right, axis=(1, 2))
            row = {
                "max_error": budget,
                "worst_photograph": round(float(errors.max()), 4),
                "median_photograph": round(float(np.median(errors)), 4),
                "crops": len(right) * CROPS,
                "top1_agreement": round(float(np.mean(found.argmax(2) == right.argmax(2))), 4),
            }
            print(report + json.dumps(row), flush=True)
            is_met &= bool(errors.max() <= budget)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
