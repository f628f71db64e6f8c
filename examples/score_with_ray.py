"""Scores a data set with Ray Data. Each worker gets the engine once, and then batch after batch."""

from pathlib import Path
from typing import Any

import numpy as np
import ray

import tenon
import tenon.serve

DIGITS = Path(__file__).parent / "digits"
BATCH = 64


class Classifier:
    def __init__(self, engine: bytes) -> None:
        self.engine = tenon.loads(engine, threads=1)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        probabilities = self.engine.run(batch["image"])["probabilities"]
        return {"right": (probabilities.argmax(axis=1) == batch["label"]).astype(np.int64)}


engine = tenon.build(DIGITS / "model.pb", shapes={"image": [(1, BATCH), 8, 8, 1]}, tune=1)
images = np.load(DIGITS / "images.npy")
labels = np.load(DIGITS / "labels.npy")

tenon.serve.start_ray()
rows = [{"image": image, "label": label} for image, label in zip(images, labels, strict=True)]
scores = ray.data.from_items(rows, override_num_blocks=4).map_batches(
    Classifier,
    fn_constructor_args=(engine.dumps(),),
    batch_size=BATCH,
    num_gpus=0 if engine.device == "cpu" else 1,
)
right = sum(row["right"] for row in scores.iter_rows())
print(f"{right} of {len(labels)} held-out digits are right")
