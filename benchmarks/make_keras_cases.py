#!/usr/bin/env python3
"""Write Keras applications as cases for `cpu.py`, with seeded random weights. Needs tf_keras.

make_keras_cases.py FOLDER Xception:192 VGG16:160
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def write_case(name: str, side: int, folder: Path) -> None:
    tf_keras.utils.set_random_seed(0)
    model = getattr(tf_keras.applications, name)(
        weights=None, input_shape=(side, side, 3), include_top=False
    )
    images = np.random.default_rng(0).random((8, side, side, 3), np.float32)
    # With the statistics of a real batch, activations neither vanish nor blow up.
    for layer in model.submodules:
        if isinstance(layer, tf_keras.layers.BatchNormalization):
            layer.momentum = 0
    model(images, training=True)

    image = images[:1]
    traced = tf.function(lambda image: model(image, training=False))
    frozen = convert_variables_to_constants_v2(traced.get_concrete_function(image))
    (expected,) = tf.nest.flatten(frozen(tf.constant(image)))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    np.save(folder / "in0.npy", image)
    np.save(folder / "out0.npy", expected)
    case = {
        "model": "model.pb",
        "inputs": {frozen.inputs[0].op.name: "in0.npy"},
        "outputs": {frozen.outputs[0].op.name: "out0.npy"},
        "rtol": 0,
        "atol": 1e-3 * float(np.abs(expected).max()),
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("applications", nargs="+", metavar="NAME:SIDE")
    args = parser.parse_args()
    for application in args.applications:
        name, side = application.split(":")
        write_case(name, int(side), args.folder / name)


if __name__ == "__main__":
    main()
