#!/usr/bin/env python3
"""Compare Tenon's stock plugins with plain NumPy loops, from GraphDef, UFF and ONNX files.

stock_plugins.py --tenon build/bin/tenon [--device cuda] [--seeds 20] [--write FOLDER]
"""

import argparse
import itertools
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cases import Case
from plugin_models import Array, Field, Node, graph_def, onnx, uff

TOLERANCE = 1e-4
# A score, a class and a box's position.
Pick = tuple[float, int, int]


class Draw:
    def __init__(self, seed: int) -> None:
        self.bits = np.random.default_rng(seed)
        self.batch = self.between(1, 3)

    def between(self, lowest: int, highest: int) -> int:
        return int(self.bits.integers(lowest, highest + 1))

    def flag(self) -> int:
        return self.between(0, 1)

    def uniform(self, shape: Sequence[int], low: float = 0, high: float = 1) -> Array:
        return self.bits.uniform(low, high, shape).astype(np.float32).astype(np.float64)

    def scores(self, shape: Sequence[int]) -> Array:
        """No two are close, so that rounding cannot change their order."""
        count = int(np.prod(shape))
        return ((self.bits.permutation(count) + 0.37) / count).reshape(shape)

    def boxes(self, shape: Sequence[int]) -> Array:
        low = self.uniform([*shape, 2], -0.1, 0.7)
        return np.concatenate([low, low + self.uniform([*shape, 2], 0.1, 0.5)], -1)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def overlap(first: Array, second: Array, extra: float) -> float:
    lows = [np.minimum(box[:2], box[2:]) for box in (first, second)]
    highs = [np.maximum(box[:2], box[2:]) + extra for box in (first, second)]
    shared = np.prod(np.maximum(np.minimum(*highs) - np.maximum(*lows), 0))
    union = np.prod(highs[0] - lows[0]) + np.prod(highs[1] - lows[1]) - shared
    return float(shared / union) if shared > 0 else 0


def ranked(picks: list[Pick]) -> list[Pick]:
    return sorted(picks, key=lambda pick: (-pick[0], pick[1], pick[2]))


def greedy(
    picks: list[Pick], boxes: Array, limit: float, most: int, extra: float = 0, mixed: bool = False
) -> list[Pick]:
    """`boxes` is [P, C, 4]. With `mixed`, a box also suppresses those of other classes."""
    kept: list[Pick] = []
    for pick in ranked(picks):
        rivals = [boxes[at, label] for _, label, at in kept if mixed or label == pick[1]]
        if all(overlap(boxes[pick[2], pick[1]], rival, extra) <= limit for rival in rivals):
            kept.append(pick)
        if len(kept) == most:
            break
    return kept


def moved(anchors: Array, offsets: Array) -> Array:
    sides = anchors[..., 2:] - anchors[..., :2]
    centre = anchors[..., :2] + sides / 2 + offsets[..., :2] * sides
    sides = sides * np.exp(offsets[..., 2:])
    return np.concatenate([centre - sides / 2, centre + sides / 2], -1)


def crop(image: Array, box: Array, height: int, width: int) -> Array:
    def samples(axis: int, count: int) -> Array:
        shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        places: Array = box[axis] + (box[axis + 2] - box[axis]) * shares
        return np.asarray(places * (image.shape[axis + 1] - 1))

    result = np.zeros([len(image), height, width])
    for (row, y), (column, x) in itertools.product(
        enumerate(samples(0, height)), enumerate(samples(1, width))
    ):
        if 0 <= y <= image.shape[1] - 1 and 0 <= x <= image.shape[2] - 1:
            down = np.maximum(1 - np.abs(np.arange(image.shape[1]) - y), 0)
            across = np.maximum(1 - np.abs(np.arange(image.shape[2]) - x), 0)
            result[:, row, column] = image @ across @ down
    return result


def leaky_relu(draw: Draw) -> Node:
    x = draw.uniform([draw.batch, 3, 4], -1, 1)
    return Node("LReLU_TRT", {"negSlope": 0.25}, [x], [np.where(x > 0, x, x / 4)])


def clip(draw: Draw) -> Node:
    x = draw.uniform([draw.batch, 30], -8, 8)
    if draw.flag():
        return Node("Clip_TRT", {}, [x], [np.clip(x, 0, 6)])
    return Node("CustomClipPlugin", {"clipMin": -1, "clipMax": 2.5}, [x], [np.clip(x, -1, 2.5)])


def resize_nearest(draw: Draw) -> Node:
    x = draw.uniform([draw.batch, 2, 5, 6])
    scale = [0.5, 1.5, 2.0, 3.0][draw.between(0, 3)]
    rows, columns = ((np.arange(int(side * scale)) / scale).astype(int) for side in (5, 6))
    return Node("ResizeNearest_TRT", {"scale": scale}, [x], [x[:, :, rows][..., columns]])


def batch_tile(draw: Draw) -> Node:
    x, tile = draw.uniform([draw.batch, 5]), draw.uniform([1, 2, 3, 4])
    return Node("BatchTilePlugin_TRT", {}, [x, tile], [np.repeat(tile, draw.batch, 0)])


def instance_norm(draw: Draw) -> Node:
    x = draw.uniform([draw.batch, 3, 4, 5, 2][: draw.between(4, 5)], -2, 3)
    scales, bias = (draw.uniform([3] + [1] * (x.ndim - 2), -1, 1) for _ in range(2))
    axes = tuple(range(2, x.ndim))
    y = scales * (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)
    y, relu = y + bias, draw.flag()
    fields: dict[str, Field] = {"epsilon": 0.01, "relu": relu, "alpha": 0.1}
    fields |= {"scales": scales.ravel().tolist(), "bias": bias.ravel().tolist()}
    return Node("InstanceNormalization_TRT", fields, [x], [np.maximum(y, y / 10) if relu else y])


def special_slice(draw: Draw) -> Node:
    x = draw.uniform([draw.batch, 5, 6])
    return Node("SpecialSlice_TRT", {}, [x], [x[..., :4]])


def flatten_concat(draw: Draw) -> Node:
    parts = [draw.uniform([draw.batch, *shape]) for shape in ([2, 1, 4], [3, 5], [2])]
    axis = draw.between(1, 3)
    shape = [draw.batch, 1, 1, 1]
    shape[axis] = -1
    joined = np.concatenate([part.reshape(draw.batch, -1) for part in parts], 1).reshape(shape)
    return Node("FlattenConcat_TRT", {"axis": axis} if axis > 1 else {}, parts, [joined])


def grid_anchors(draw: Draw) -> Node:
    is_rect, ratios, variance = draw.flag(), [1.0, 2.0, 0.5, 3.0], [0.1, 0.15, 0.2, 0.25]
    maps = [(side, side + is_rect) for side in (4, 2, 1)]
    scales = [0.2, 0.55, 0.9, 1]
    outputs = []
    for layer, (height, width) in enumerate(maps):
        kinds = [(scales[layer], ratio) for ratio in ratios]
        kinds.append((np.sqrt(scales[layer] * scales[layer + 1]), 1))
        kinds = kinds if layer else [(0.1, ratios[0]), *kinds[1:3]]
        corners = []
        for y, x, (scale, ratio) in itertools.product(range(height), range(width), kinds):
            centre = np.array([(x + 0.5) / width, (y + 0.5) / height])
            half = scale / 2 * np.array([np.sqrt(ratio), 1 / np.sqrt(ratio)])
            corners += [*(centre - half), *(centre + half)]
        outputs.append(np.reshape([corners, variance * (len(corners) // 4)], [1, 2, -1, 1]))
    fields: dict[str, Field] = {
        "numLayers": 3,
        "maxSize": 0.9,
        "aspectRatios": ratios,
        "variance": variance,
        "featureMapShapes": [side for pair in maps for side in pair[: 1 + is_rect]],
    }
    return Node("GridAnchorRect_TRT" if is_rect else "GridAnchor_TRT", fields, [], outputs)


class Suppression:
    """What NMS_TRT and BatchedNMS_TRT share."""

    def __init__(self, draw: Draw) -> None:
        self.count, self.classes = 40, 4
        self.sets = 1 if draw.flag() else self.classes
        self.background = draw.between(-1, 1)
        self.top = draw.between(8, 50)
        self.rows = draw.between(3, self.top)
        self.is_normalized = draw.flag()
        self.min_score = 0.2 + 0.7 * draw.flag()
        self.max_overlap = 0.3 if self.is_normalized else 0.6
        self.fields: dict[str, Field] = {
            "numClasses": self.classes,
            "shareLocation": int(self.sets == 1),
            "backgroundLabelId": self.background,
            "topK": self.top,
            "keepTopK": self.rows,
            "isNormalized": self.is_normalized,
        }

    def select(self, boxes: Array, scores: Array) -> Array:
        """Rows of a class, a score and four corners."""
        boxes = np.broadcast_to(boxes, [*scores.shape, 4])
        rows = np.tile([-1.0, 0, 0, 0, 0, 0], [len(scores), self.rows, 1])
        for image, own in enumerate(scores):
            picks = []
            for label in set(range(self.classes)) - {self.background}:
                passing = np.flatnonzero(own[:, label] > self.min_score)
                picks += ranked([(own[at, label], label, int(at)) for at in passing])[: self.top]
            kept = greedy(picks, boxes[image], self.max_overlap, self.rows, 1 - self.is_normalized)
            for row, (score, label, at) in enumerate(kept):
                rows[image, row] = [label, score, *boxes[image, at, label]]
        return rows


def ssd_suppression(draw: Draw) -> Node:
    rule, code, encoded, logits = Suppression(draw), draw.between(0, 3), draw.flag(), draw.flag()
    agnostic = draw.flag()
    offsets = draw.uniform([draw.batch, rule.count, rule.sets, 4], -0.5, 0.5)
    scores = draw.scores([draw.batch, rule.count, rule.classes]) * (1 + 5 * logits) - 3 * logits
    corners = draw.boxes([draw.batch, rule.count, 1])
    variances = draw.uniform(corners.shape, 0.1, 0.3)
    anchors = np.stack([corners, variances], 1).reshape(draw.batch, 2, -1, 1)
    if agnostic:
        corners, variances = corners[:1], variances[:1]
    scaled = offsets if encoded else offsets * variances
    boxes = [
        corners + scaled,
        moved(corners, scaled),
        corners + scaled * np.tile(corners[..., 2:] - corners[..., :2], 2),
        moved(corners, offsets[..., [1, 0, 3, 2]] * variances),
    ][code]
    rows = rule.select(boxes, sigmoid(scores) if logits else scores)
    rows[..., 2:] = np.clip(rows[..., 2:], 0, 1)
    images = np.broadcast_to(np.arange(draw.batch)[:, None, None], rows[..., :1].shape)
    counts = np.sum(rows[..., 0] >= 0, 1, np.int32).reshape(-1, 1, 1, 1)
    order = draw.bits.permutation(3).tolist()
    operands = [offsets.reshape(draw.batch, -1, 1, 1), scores.reshape(draw.batch, -1, 1), anchors]
    fields = rule.fields | {
        "inputOrder": order,
        "codeType": code,
        "varianceEncodedInTarget": encoded,
        "confSigmoid": logits,
        "isBatchAgnostic": agnostic,
        "confidenceThreshold": rule.min_score,
        "nmsThreshold": rule.max_overlap,
    }
    return Node(
        "NMS_TRT" if draw.flag() else "NMSDynamic_TRT",
        fields,
        [operands[order.index(place)] for place in range(3)],
        [np.concatenate([images, rows], 2)[:, None], counts],
    )


def batched_suppression(draw: Draw) -> Node:
    rule, clips, is_dynamic = Suppression(draw), draw.flag(), draw.flag()
    boxes = draw.boxes([draw.batch, rule.count, rule.sets])
    scores = draw.scores([draw.batch, rule.count, rule.classes])
    rows = rule.select(boxes, scores)
    counts = np.sum(rows[..., 0] >= 0, 1, np.int32, keepdims=bool(is_dynamic))
    chosen = np.clip(rows[..., 2:], 0, 1) if clips else rows[..., 2:]
    thresholds = {"scoreThreshold": rule.min_score, "iouThreshold": rule.max_overlap}
    return Node(
        "BatchedNMSDynamic_TRT" if is_dynamic else "BatchedNMS_TRT",
        rule.fields | thresholds | {"clipBoxes": clips},
        [boxes, scores[..., None] if draw.flag() else scores],
        [np.asarray(counts), chosen, rows[..., 1], rows[..., 0]],
    )


def efficient_suppression(draw: Draw) -> Node:
    # Where all but the weakest boxes overlap, the cut at 5000 pairs decides the last rows.
    is_crowded = draw.between(0, 3) == 0
    count, classes, most = (1500, 5, 40) if is_crowded else (30, 3, draw.between(5, 60))
    centred, logits, mixed, background = draw.flag(), draw.flag(), draw.flag(), draw.between(-1, 0)
    sets = 1 if draw.flag() else classes
    scores = draw.scores([draw.batch, count, classes]) * (1 + 5 * logits) - 3 * logits
    given = draw.boxes([draw.batch, count, sets])
    if is_crowded:
        is_weak = scores.max(2) < np.quantile(scores.max(2), 0.004)
        shifts = is_weak[..., None, None] * draw.uniform([draw.batch, count, 1, 1], 2, 30)
        given = given / 100 + [0, 0, 1, 1] + shifts
    inputs = [given[:, :, 0] if sets == 1 else given, scores]
    boxes = given
    if not is_crowded and draw.flag():
        inputs.append(draw.boxes([1, count]) + 0.2)
        anchors = inputs[2][:, :, None]
        sides = anchors[..., 2:] * np.exp(given[..., 2:])
        centres = anchors[..., :2] + given[..., :2] * anchors[..., 2:]
        boxes = np.concatenate([centres, sides], -1) if centred else anchors + given
    if centred:
        half = boxes[..., 2:] / 2
        boxes = np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], -1)
    boxes = np.broadcast_to(boxes, [*scores.shape, 4])
    threshold = 0.01 if is_crowded else 0.4
    rows = np.zeros([draw.batch, most, 7])
    for image, own in enumerate(sigmoid(scores) if logits else scores):
        passing = [
            (at, label) for at, label in np.argwhere(own >= threshold) if label != background
        ]
        picks = ranked([(own[at, label], label, at) for at, label in passing])[:5000]
        kept = greedy(picks, boxes[image], 0.35, most, mixed=bool(mixed))
        for row, (score, label, at) in enumerate(kept):
            rows[image, row] = [1, label, score, *boxes[image, at, label]]
    fields: dict[str, Field] = {
        "score_threshold": threshold,
        "iou_threshold": 0.35,
        "max_output_boxes": most,
        "background_class": background,
        "score_activation": logits,
        "box_coding": centred,
        "class_agnostic": mixed,
    }
    counts = rows[..., :1].sum(1).astype(np.int32)
    outputs = [counts, rows[..., 3:], rows[..., 2], rows[..., 1].astype(np.int32)]
    return Node("EfficientNMS_TRT", fields, inputs, outputs)


def best_proposals(boxes: Array, scores: Array, top: int, most: int, extra: float) -> Array:
    rows = np.zeros([len(boxes), most, 4])
    for image, own in enumerate(scores):
        picks = ranked([(score, 0, at) for at, score in enumerate(own)])[:top]
        for row, pick in enumerate(greedy(picks, boxes[image, :, None], 0.4, most, extra)):
            rows[image, row] = boxes[image, pick[2]]
    return rows


def proposal(draw: Draw) -> Node:
    sizes, ratios, height, width = [12.0, 30.0], [0.5, 1.0, 2.0], 4, 5
    scores = draw.scores([draw.batch, 6, height, width])
    offsets = draw.uniform([draw.batch, 24, height, width], -0.5, 0.5)
    boxes = []
    for (kind, (size, ratio)), y, x in itertools.product(
        enumerate(itertools.product(sizes, ratios)), range(height), range(width)
    ):
        centre = (np.array([x, y]) + 0.5) * 16
        half = size / 2 * np.array([np.sqrt(ratio), 1 / np.sqrt(ratio)])
        anchor = np.concatenate([centre - half, centre + half])
        boxes.append(moved(anchor, offsets[:, 4 * kind : 4 * kind + 4, y, x]))
    edges = np.array([79, 63, 79, 63])
    corners = np.clip(np.stack(boxes, 1), 0, edges)
    is_small = (corners[..., 2:] - corners[..., :2]).min(2) <= 9
    ranks = np.where(is_small, -np.inf, scores.reshape(draw.batch, -1))
    top, most = draw.between(10, 60), draw.between(5, 40)
    rows = (best_proposals(corners, ranks, top, most, 1) / edges)[..., [1, 0, 3, 2], None]
    fields: dict[str, Field] = {
        "input_height": 64,
        "input_width": 80,
        "rpn_stride": 16,
        "pre_nms_top_n": top,
        "post_nms_top_n": most,
        "roi_min_size": 9.0,
        "nms_iou_threshold": 0.4,
        "anchor_sizes": sizes,
        "anchor_ratios": ratios,
    }
    return Node("Proposal" if draw.flag() else "ProposalDynamic", fields, [scores, offsets], [rows])


def crop_and_resize(draw: Draw) -> Node:
    images, boxes = draw.uniform([draw.batch, 3, 6, 7]), draw.boxes([draw.batch, 4])
    height, width = draw.between(1, 4), draw.between(1, 4)
    crops = [[crop(images[n], box, height, width) for box in boxes[n]] for n in range(draw.batch)]
    return Node(
        "CropAndResize" if draw.flag() else "CropAndResizeDynamic",
        {"crop_height": height, "crop_width": width},
        [images, boxes[..., None]],
        [np.array(crops)],
    )


def refined(boxes: Array, offsets: Array) -> Array:
    return np.clip(moved(boxes, offsets * [0.1, 0.1, 0.2, 0.2]), 0, 1)


def proposal_layer(draw: Draw) -> Node:
    height, width = 64, 96
    anchors = []
    for stride, scale in ((4, 32), (8, 64), (16, 128), (32, 256), (64, 512)):
        for y, x, ratio in itertools.product(
            range(0, height, stride), range(0, width, stride), (0.5, 1, 2)
        ):
            tall, wide = scale / np.sqrt(ratio), scale * np.sqrt(ratio)
            anchors.append([y - tall / 2, x - wide / 2, y + tall / 2 - 1, x + wide / 2 - 1])
    offsets = draw.uniform([draw.batch, len(anchors), 4], -2, 2)
    scores = draw.scores([draw.batch, len(anchors), 2])
    boxes = refined(np.array(anchors) / ([height - 1, width - 1] * 2), offsets)
    fields: dict[str, Field] = {"prenms_topk": 60, "keep_topk": 25, "iou_threshold": 0.4}
    return Node(
        "ProposalLayer_TRT",
        fields | {"image_size": [3, height, width]},
        [scores[..., None], offsets[..., None]],
        [best_proposals(boxes, scores[..., 1], 60, 25, 0)],
    )


def pyramid_align(draw: Draw) -> Node:
    maps = [draw.uniform([draw.batch, 2, side, side + 1]) for side in (16, 8, 4, 2)]
    low = draw.uniform([draw.batch, 12, 2], -0.03, 0.55)
    sides = draw.uniform([draw.batch, 12, 1], -0.02, 0.45) * draw.uniform(low.shape, 0.8, 1.2)
    boxes = np.concatenate([low, low + sides], 2)
    crops = np.zeros([draw.batch, 12, 2, 3, 3])
    for image, number in np.ndindex(draw.batch, 12):
        box, own = boxes[image, number], sides[image, number]
        level = sum(np.prod(own) > (224 / 1024) ** 2 / 8 * factor for factor in (1, 4, 16))
        if box.min() >= 0 and box.max() <= 1 and own.min() > 0:
            crops[image, number] = crop(maps[int(level)][image], box, 3, 3)
    return Node("PyramidROIAlign_TRT", {"pooled_size": 3}, [boxes, *maps], [crops])


def detection_layer(draw: Draw) -> Node:
    count, classes, most = 30, 4, draw.between(4, 35)
    offsets = draw.uniform([draw.batch, count, classes, 4], -1, 1)
    scores, proposals = draw.scores([draw.batch, count, classes]), draw.boxes([draw.batch, count])
    boxes = refined(proposals[:, :, None], offsets)
    rows = np.tile([0.0, 0, 0, 0, -1, 0], [draw.batch, most, 1])
    for image, own in enumerate(scores):
        picks = [(row.max(), int(row.argmax()), at) for at, row in enumerate(own)]
        picks = [pick for pick in picks if pick[1] != 0 and pick[0] >= 0.7]
        for row, (score, label, at) in enumerate(greedy(picks, boxes[image], 0.3, most)):
            rows[image, row] = [*boxes[image, at, label], label, score]
    return Node(
        "DetectionLayer_TRT",
        {"num_classes": classes, "keep_topk": most, "score_threshold": 0.7, "iou_threshold": 0.3},
        [offsets.reshape(draw.batch, count, -1, 1, 1), scores[..., None, None], proposals],
        [rows],
    )


PLUGINS: list[Callable[[Draw], Node]] = [
    batch_tile,
    batched_suppression,
    clip,
    crop_and_resize,
    detection_layer,
    efficient_suppression,
    flatten_concat,
    grid_anchors,
    instance_norm,
    leaky_relu,
    proposal,
    proposal_layer,
    pyramid_align,
    resize_nearest,
    special_slice,
    ssd_suppression,
]
FORMATS = {"pb": graph_def, "uff": uff, "onnx": onnx}


def write_case(node: Node, extension: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"model.{extension}").write_bytes(FORMATS[extension](node))
    inputs = {name: f"{name}.npy" for name in node.input_shapes()}
    outputs = {name: f"y{port}.npy" for port, name in enumerate(node.output_names())}
    files = [*inputs.values(), *outputs.values()]
    for file, values in zip(files, [*node.inputs, *node.outputs], strict=True):
        np.save(folder / file, values.astype(np.float32) if values.dtype.kind == "f" else values)
    case = {"model": f"model.{extension}", "inputs": inputs, "outputs": outputs}
    case_text = json.dumps({**case, "rtol": TOLERANCE, "atol": TOLERANCE, "expected_by": "NumPy"})
    (folder / "case.json").write_text(case_text, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tenon", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--write", type=Path, help="keep the cases in this folder")
    options = parser.parse_args()
    faults = 0
    for make, seed in itertools.product(PLUGINS, range(options.seeds)):
        node = make(Draw(seed))
        for extension in FORMATS:
            name = f"{make.__name__}_{seed}_{extension}"
            with tempfile.TemporaryDirectory() as scratch:
                folder = (options.write or Path(scratch)) / name
                write_case(node, extension, folder)
                if fault := Case(folder).run(options.tenon, options.device).fault:
                    faults += 1
                    print(f"{name}: {fault}", flush=True)
    print(f"{len(PLUGINS) * options.seeds * len(FORMATS) - faults} models agree, {faults} do not")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
