#!/usr/bin/env python3
"""Compare Tenon with PyTorch on trained models from Hugging Face.

With --write, downloads and exports the models, and saves PyTorch's answers. That needs torch,
onnxscript, timm and transformers; checking the folder afterwards needs only numpy. One engine is
built for each model, and serves all of its inputs.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cases import Arrays, Case

# The norm of the difference over the norm of PyTorch's answer.
TOLERANCE = 1e-4
WORDS = "a joiner cuts the tenon to fit its mortise so that the frame holds without any glue"
TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def write_answers(folder: Path, model: Any, feeds: Sequence[Arrays], outputs: list[str]) -> None:  # noqa: ANN401
    import torch

    for feed in feeds:
        with torch.no_grad():
            results = model(**{name: torch.from_numpy(array) for name, array in feed.items()})
        expected = {name: results[name].numpy() for name in outputs}
        name = "x".join(map(str, next(iter(feed.values())).shape))
        Case.write(
            folder / name, feed, expected, model="../model.tenon", max_relative_error=TOLERANCE
        )


def write_text_model(folder: Path) -> None:
    import huggingface_hub
    import transformers

    source = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    random = np.random.default_rng(0)
    feeds = []
    for batch, length in [(1, 5), (1, 128), (3, 17), (8, 64), (16, 100)]:
        counts = random.integers(1, length, batch)
        texts = [" ".join(random.choice(WORDS.split(), count)) for count in counts]
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
        feeds.append({name: np.array(tokens[name]) for name in TEXT_INPUTS})
    model = transformers.AutoModel.from_pretrained(source).eval()
    write_answers(folder, model, feeds, ["last_hidden_state"])
    export = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copy(export, folder / "model.onnx")


def write_exports(folder: Path, model: Any, feed: Arrays, outputs: list[str]) -> None:  # noqa: ANN401
    """One model from each of PyTorch's two exporters."""
    import torch

    [(name, array)] = feed.items()
    for exporter in ("traced", "dynamo"):
        target = folder.with_name(f"{folder.name}-{exporter}")
        write_answers(target, model.eval(), [feed], outputs)
        torch.onnx.export(
            model,
            (torch.from_numpy(array),),
            target / "model.onnx",
            input_names=[name],
            output_names=outputs,
            dynamo=exporter == "dynamo",
        )


def smooth_noise(*shape: int) -> Any:  # noqa: ANN401
    """More like a picture or a spectrogram than plain noise is."""
    noise = np.random.default_rng(0).normal(size=shape).cumsum(-1).cumsum(-2)
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def write_models(folder: Path) -> None:
    import transformers

    write_text_model(folder / "minilm")
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images = {"pixel_values": smooth_noise(2, 3, 224, 224)}
    write_exports(folder / "resnet", resnet, images, ["logits"])
    whisper = transformers.AutoModel.from_pretrained("openai/whisper-tiny").get_encoder()
    features = {"input_features": smooth_noise(1, 80, 3000)}
    write_exports(folder / "whisper", whisper, features, ["last_hidden_state"])
    detr = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    image = {"pixel_values": smooth_noise(1, 3, 480, 640)}
    write_exports(folder / "detr", detr, image, ["logits", "pred_boxes"])


def check_model(folder: Path, args: argparse.Namespace) -> bool:
    cases = Case.find([folder])
    command = [args.tenon, "build", folder / "model.onnx", "-o", folder / "model.tenon"]
    command += ["--device", args.device, "--tune", args.tune]
    for name in cases[0].entries["inputs"]:
        shapes = np.array([case.arrays("inputs")[name].shape for case in cases])
        extents = (f"{low}..{high}" for low, high in zip(shapes.min(0), shapes.max(0), strict=True))
        command += ["--shape", f"{name}={'x'.join(extents)}"]
    for name in cases[0].entries["outputs"]:
        command += ["--output", name]
    if subprocess.run(command, check=False, stdout=subprocess.DEVNULL).returncode != 0:
        return False
    verdicts = [case.run(args.tenon, args.device) for case in cases]
    for case, verdict in zip(cases, verdicts, strict=True):
        print(f"{folder.name} {case.folder.name}: {verdict.kind}, {verdict.detail}", flush=True)
    (folder / "model.tenon").unlink()
    return all(verdict.kind == "passed" for verdict in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--tenon", type=Path, default=Path("build/bin/tenon"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tune", default="0", metavar="SECONDS")
    args = parser.parse_args()
    if args.write:
        write_models(args.folder)
        return 0
    results = [check_model(path.parent, args) for path in sorted(args.folder.rglob("model.onnx"))]
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
