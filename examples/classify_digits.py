"""Builds an engine from a TensorFlow model, saves it, and reads handwritten digits with it."""

import tempfile
from pathlib import Path

import numpy as np

import tenon

DIGITS = Path(__file__).parent / "digits"

images = np.load(DIGITS / "images.npy")
labels = np.load(DIGITS / "labels.npy")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.tenon")
    tenon.build(DIGITS / "model.pb", shapes={"image": [(1, 360), 8, 8, 1]}, tune=1).save(path)
    engine = tenon.load(path)

print(engine)
guesses = engine.run({"image": images})["probabilities"].argmax(axis=1)
print(f"{np.sum(guesses == labels)} of {len(labels)} held-out digits are right")
