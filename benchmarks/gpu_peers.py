#!/usr/bin/env python3
"""Time PyTorch's fastest inference paths on a CUDA GPU and export the same networks as ONNX cases.

    gpu_peers.py --models resnet50 bert_base --batches 1 32 --peers cudnn inductor --export DIR

A model is bert_base (128 tokens, the last 40 masked as padding), or any of torchvision's
classifiers, segmenters, video networks (16 frames) and one-stage detectors (without suppression).
Every peer runs channels-last, replayed from one CUDA graph, with its input already on the device.
All but `eager` fold batch norm. The figure is the median time of one replay, from CUDA events. In
fp32 the peers may use TF32.

Configurations compile side by side in separate processes and are timed one at a time. Since a
neighbour's warm-up can still share the GPU, the lowest median of several spaced rounds is kept.
"""

import argparse
import contextlib
import fcntl
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

MODELS = [
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "inception_v3",
    "densenet121",
    "convnext_tiny",
    "vit_b_16",
    "bert_base",
]
DTYPES = {"fp16": torch.float16, "fp32": torch.float32}
PEERS = ["eager", "cudnn", "inductor", "inductor-autotune"]
GPU_LOCK = Path(tempfile.gettempdir()) / "gpu_peers.lock"

Forward = Callable[[torch.Tensor], torch.Tensor]


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.encoder = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = (tokens != 0)[:, None, None, :]
        return self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state


class Segmenter(torch.nn.Module):
    """A segmentation network that gives its one tensor, rather than a dictionary."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)["out"]


class Detector(torch.nn.Module):
    """A detector up to its boxes and scores, which is all that a CUDA graph can replay."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.backbone = network.get_submodule("backbone")
        self.head = network.get_submodule("head")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = list(self.backbone(image).values())
        return torch.cat(list(self.head(features).values()), dim=-1)


def task_of(name: str) -> str:
    """The model's package within torchvision.models, such as `video`; a classifier's own module."""
    import torchvision

    return str(torchvision.models.get_model_builder(name).__module__).split(".")[2]


def make_input(name: str, batch: int) -> torch.Tensor:
    if name == "bert_base":
        tokens = torch.randint(1, 30000, (batch, 128))
        tokens[:, 88:] = 0
        return tokens
    if task_of(name) == "video":
        size = 112 if name.endswith("_18") else 224
        return torch.randn(batch, 3, 16, size, size)
    size = {"inception": 299, "detection": 320}.get(task_of(name), 224)
    return torch.randn(batch, 3, size, size)


def randomize_neutral_parameters(model: torch.nn.Module) -> torch.nn.Module:
    """Parameters that start at zero or one would hide a kernel that ignored them."""
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            torch.nn.init.uniform_(parameter, 0.1, 0.5)
        elif name.endswith(("bias", "class_token")):
            torch.nn.init.uniform_(parameter, -0.1, 0.1)
        elif bool((parameter == 1).all()):
            torch.nn.init.uniform_(parameter, 0.7, 1.3)
        elif not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    return model.eval()


def make_model(name: str) -> torch.nn.Module:
    """Seeded random weights, scaled so that activations neither vanish nor explode."""
    torch.manual_seed(0)
    if name == "bert_base":
        return randomize_neutral_parameters(Bert())
    import torchvision

    if wrapper := {"segmentation": Segmenter, "detection": Detector}.get(task_of(name)):
        model = wrapper(torchvision.models.get_model(name, weights_backbone=None))
    else:
        options = {"aux_logits": False, "init_weights": False} if name == "inception_v3" else {}
        model = torchvision.models.get_model(name, **options)
    model = randomize_neutral_parameters(model)
    norms = [
        m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d)
    ]
    for norm in norms:
        norm.momentum = 1.0
        # A positive shift keeps a deep random network from amplifying rounding errors.
        torch.nn.init.uniform_(norm.bias, 0.5, 1.5)
        torch.nn.init.uniform_(norm.weight, 0.3, 0.7)
        norm.train()
    if norms:
        with torch.no_grad():
            model(make_input(name, 4))
    return model.eval()


def export_case(name: str, batch: int, folder: Path) -> None:
    torch.set_num_threads(2)
    model, example = make_model(name), make_input(name, batch)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        expected = model(example).numpy()
    torch.onnx.export(
        model,
        (example,),
        folder / "model.onnx",
        input_names=["input"],
        output_names=["output"],
        verbose=False,
    )
    np.save(folder / "in0.npy", example.numpy())
    np.save(folder / "out0.npy", expected)
    case = {
        "model": "model.onnx",
        "inputs": {"input": "in0.npy"},
        "outputs": {"output": "out0.npy"},
        "rtol": 1e-3,
        "atol": 2e-4 * float(np.abs(expected).max()),
        "about": f"{name} at batch {batch}",
        "expected_by": f"PyTorch {torch.__version__}, CPU",
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1))


@contextlib.contextmanager
def gpu_to_myself() -> Iterator[None]:
    with GPU_LOCK.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked compiler may still hold the descriptor


def serialize_inductor_timings() -> None:
    """Inductor picks kernels by timing them, which another process on the GPU would disturb."""
    from torch._inductor.runtime.benchmarking import benchmarker

    unlocked = benchmarker.benchmark_gpu

    def locked(kernel: Callable[[], object], *args: object, **kwargs: object) -> object:
        kernel()  # the first call compiles, which need not hold up the others
        with gpu_to_myself():
            return unlocked(kernel, *args, **kwargs)

    benchmarker.benchmark_gpu = locked


def prepare(model: torch.nn.Module, example: torch.Tensor, peer: str) -> Forward:
    torch.backends.cudnn.benchmark = True
    if peer == "eager":  # for a model that neither compiler takes
        with gpu_to_myself():
            model(example)
        return model
    if peer == "cudnn":  # TorchScript folds batch norm and calls cuDNN's fused conv-add-ReLU
        with gpu_to_myself():
            model(example)  # cuDNN times its algorithms on first use
        frozen = torch.jit.optimize_for_inference(
            torch.jit.trace(model, example, check_trace=False)
        )
        for _ in range(4):
            frozen(example)
        return frozen
    serialize_inductor_timings()
    options = {"freezing": True, "max_autotune": peer == "inductor-autotune"}
    with gpu_to_myself():
        model(example)
    compiled = torch.compile(model, options=options, dynamic=False)
    compiled(example)
    return compiled


def replay_microseconds(run: Forward, example: torch.Tensor) -> tuple[float, torch.Tensor]:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run(example)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run(example)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(60)]
    medians = []
    for _ in range(5):
        with gpu_to_myself():
            for start, stop in events:
                start.record()
                graph.replay()
                stop.record()
            torch.cuda.synchronize()
        medians.append(statistics.median(start.elapsed_time(stop) for start, stop in events[10:]))
        time.sleep(0.3)
    return 1000 * min(medians), output


@torch.no_grad()
def measure(name: str, batch: int, peer: str, precision: str) -> None:
    torch.set_num_threads(1)
    reference, example = make_model(name).cuda(), make_input(name, batch).cuda()
    torch.backends.cudnn.allow_tf32 = False
    expected = reference(example)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    layout = torch.channels_last_3d if example.ndim == 5 else torch.channels_last
    model = reference.to(DTYPES[precision], memory_format=layout)
    if example.is_floating_point():
        example = example.to(DTYPES[precision], memory_format=layout)
    started = time.monotonic()
    run = prepare(model, example, peer)
    build_seconds = time.monotonic() - started
    microseconds, output = replay_microseconds(run, example)
    row = {
        "model": name,
        "batch": batch,
        "peer": peer,
        "precision": precision,
        "us": round(microseconds, 1),
        "build_s": round(build_seconds, 1),
        "relative_error": float(f"{(output - expected).norm() / expected.norm():.2g}"),
    }
    print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1])
    parser.add_argument("--peers", nargs="*", default=["inductor"], choices=PEERS)
    parser.add_argument("--precision", default="fp16", choices=DTYPES)
    parser.add_argument("--export", type=Path, help="write DIR/MODEL_bBATCH/ as a case folder")
    args = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")

    spawn = multiprocessing.get_context("spawn")
    sizes = [(name, batch) for name in args.models for batch in args.batches]
    rows = [(*size, peer, args.precision) for size in sizes for peer in args.peers]
    jobs = [spawn.Process(target=measure, args=row) for row in rows]
    if args.export:
        jobs += [
            spawn.Process(target=export_case, args=(name, batch, args.export / f"{name}_b{batch}"))
            for name, batch in sizes
        ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()


if __name__ == "__main__":
    main()
