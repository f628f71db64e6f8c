"""A preprocessor that puts an Object Detection API's SSD on TensorRT's stock plugins.

    tenon convert frozen_inference_graph.pb -p ssd_config.py -O NMS -o ssd.uff

Tenon runs that graph as it is, so this is only for programs that expect the plugin's outputs.
"""

import graphsurgeon as gs
import tensorflow as tf

CLASSES = 3 + 1


def preprocess(graph: gs.DynamicGraph) -> None:
    image = gs.create_node("Input", op="Placeholder", dtype=tf.float32, shape=[1, 3, 300, 300])
    anchors = gs.create_plugin_node(
        "GridAnchor",
        op="GridAnchor_TRT",
        numLayers=6,
        minSize=0.2,
        maxSize=0.95,
        aspectRatios=[1.0, 2.0, 0.5, 3.0, 1 / 3],
        featureMapShapes=[19, 10, 5, 3, 2, 1],
        variance=[0.1, 0.1, 0.2, 0.2],
    )
    all_anchors = gs.create_node("concat_priorbox", op="ConcatV2", dtype=tf.float32, axis=2)
    detections = gs.create_plugin_node(
        "NMS",
        op="NMS_TRT",
        inputOrder=[0, 2, 1],
        numClasses=CLASSES,
        backgroundLabelId=0,
        shareLocation=1,
        varianceEncodedInTarget=0,
        confSigmoid=1,
        isNormalized=1,
        confidenceThreshold=0.3,
        nmsThreshold=0.6,
        topK=100,
        keepTopK=100,
    )
    graph.collapse_namespaces(
        {
            "image_tensor": image,
            "ToFloat": image,
            "Preprocessor": image,
            "MultipleGridAnchorGenerator": anchors,
            "MultipleGridAnchorGenerator/Concatenate": all_anchors,
            "MultipleGridAnchorGenerator/Identity": all_anchors,
            "concat": gs.create_plugin_node("concat_box_loc", op="FlattenConcat_TRT"),
            "concat_1": gs.create_plugin_node("concat_box_conf", op="FlattenConcat_TRT"),
            "Postprocessor": detections,
        }
    )
    graph.remove(graph.graph_outputs)
    graph.node_map["NMS"].input.remove("Input")
