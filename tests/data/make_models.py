"""Writes the models in this folder, with TensorFlow. Each scales its input by a variable."""

import shutil
from pathlib import Path

import tensorflow as tf

HERE = Path(__file__).parent
v1 = tf.compat.v1


def write_version_1() -> None:
    """Two graphs with different tags, and a meta graph with two checkpoints."""
    builder = v1.saved_model.Builder(str(HERE / "two_graphs"))
    for tags, offset in ((["serve"], 0.0), (["serve", "edge"], 100.0)):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 2], "x")
            scale = v1.Variable([2.0, 3.0], name="scale", use_resource=False)
            y = tf.add(x * scale, offset, "y")
            session.run(scale.initializer)
            signatures = {
                "serving_default": v1.saved_model.predict_signature_def({"in": x}, {"out": y})
            }
            if offset:
                builder.add_meta_graph(tags, signatures)
                continue
            builder.add_meta_graph_and_variables(session, tags, signatures)
            saver = v1.train.Saver(save_relative_paths=True)
            saver.save(session, str(HERE / "checkpoints/early"), write_state=False)
            session.run(scale.assign([5.0, 7.0]))
            saver.save(
                session, str(HERE / "checkpoints/late"), write_state=False, write_meta_graph=False
            )
    builder.save()


def write_version_2() -> None:
    """Three signatures, one of which changes the variable."""
    module = tf.Module()
    module.scale = tf.Variable([2.0, 3.0])
    spec = [tf.TensorSpec([None, 2], name="x")]

    def accumulate(x: tf.Tensor) -> dict[str, tf.Tensor]:
        module.scale.assign_add(x[0])
        return {"y": x * module.scale}

    signatures = {
        "serving_default": tf.function(lambda x: {"y": x * module.scale}, input_signature=spec),
        "shift": tf.function(lambda x: {"shifted": x + module.scale}, input_signature=spec),
        "accumulate": tf.function(accumulate, input_signature=spec),
    }
    tf.saved_model.save(module, str(HERE / "signatures"), signatures)
    (HERE / "signatures/fingerprint.pb").unlink()


if __name__ == "__main__":
    for folder in ("two_graphs", "checkpoints", "signatures"):
        shutil.rmtree(HERE / folder, ignore_errors=True)
    write_version_1()
    write_version_2()
