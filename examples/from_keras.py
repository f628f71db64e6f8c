"""Builds an engine straight from a Keras model, and compares their answers."""

import keras
import numpy as np

import tenon

image = keras.Input((32, 32, 3), name="image")
features = keras.layers.Conv2D(16, 3, activation="relu")(image)
pooled = keras.layers.GlobalAveragePooling2D()(features)
model = keras.Model(image, keras.layers.Dense(10, activation="softmax", name="classes")(pooled))

batch = np.random.default_rng(0).random((4, 32, 32, 3), dtype=np.float32)
engine = tenon.build(model, samples={"image": batch}, tune=1)
classes = engine.run(batch)["classes"]
print(f"agrees with Keras: {np.allclose(classes, model(batch), atol=1e-6)}")
