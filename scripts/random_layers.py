"""The layers that random_graphs.py builds its graphs from.

A recipe looks at a sample of its input, draws its settings, and returns a layer from one FP32
tensor to another. The layer runs twice: eagerly, for the expected result, and in a graph, where
some extents may be unknown. A recipe that does not suit its input raises, and another is drawn.
"""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

Tensor = Any
Layer = Callable[[Tensor], Tensor]


class UnsuitableError(Exception):
    """The input does not suit the recipe."""


class Draw(random.Random):
    # How many recipes are being followed, one within another.
    depth = 0

    def array(self, shape: list[int], scale: float = 1.0) -> NDArray[np.float32]:
        numbers = np.random.default_rng(self.getrandbits(32))
        return np.asarray(numbers.uniform(-scale, scale, shape), np.float32)

    def integers(self, shape: list[int], end: int) -> NDArray[np.int32]:
        numbers = np.random.default_rng(self.getrandbits(32))
        return np.asarray(numbers.integers(0, end, shape), np.int32)

    def flag(self) -> bool:
        return self.random() < 0.5

    def axis(self, x: Tensor) -> int:
        """Counts from the end half of the time."""
        require(x.ndim > 0)
        return self.randrange(-x.ndim, x.ndim)

    def axes(self, x: Tensor) -> list[int]:
        require(x.ndim > 0)
        chosen = self.sample(range(x.ndim), self.randint(1, min(x.ndim, 2)))
        return [axis - x.ndim if self.flag() else axis for axis in chosen]


Recipe = Callable[[Draw, Tensor], Layer]
RECIPES: list[Recipe] = []


def recipe(weight: int = 1) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.extend([function] * weight)
        return function

    return register


def require(condition: bool) -> None:
    if not condition:
        raise UnsuitableError


def real(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def levels(x: Tensor) -> Tensor:
    """Whole numbers, with many ties, which rounding errors in `x` cannot change."""
    scaled = x * 3.0 + 0.37
    if tf.executing_eagerly():
        require(bool(np.all(np.abs(scaled - np.round(scaled)) > 2e-4)))
    return tf.floor(scaled)


def in_format(apply: Callable[[Tensor, bool], Tensor], channels_first: bool) -> Layer:
    """TensorFlow has few channels-first kernels for the CPU, so the eager run transposes."""

    def layer(x: Tensor) -> Tensor:
        if not channels_first or not tf.executing_eagerly():
            return apply(x, channels_first)
        last = apply(tf.transpose(x, [0, *range(2, x.ndim), 1]), False)
        return tf.transpose(last, [0, x.ndim - 1, *range(1, x.ndim - 1)])

    return layer


def per_axis(spatial: list[int], channels_first: bool) -> list[int]:
    return [1, 1, *spatial] if channels_first else [1, *spatial, 1]


def format_of(channels_first: bool, spatial: str = "HW") -> str:
    return f"NC{spatial}" if channels_first else f"N{spatial}C"


def draw_window(draw: Draw, x: Tensor, rank: int = 2) -> tuple[bool, int, list[int], str]:
    """Whether channels come first, their number, the window's sizes and its padding."""
    require(x.ndim == rank + 2)
    first = draw.random() < 0.3
    extents = x.shape[2:] if first else x.shape[1:-1]
    padding = draw.choice(["SAME", "SAME", "VALID"])
    sizes = [draw.randint(1, 4 if padding == "SAME" else min(extent, 3)) for extent in extents]
    return first, x.shape[1 if first else -1], sizes, padding


@recipe(12)
def convolution(draw: Draw, x: Tensor) -> Layer:
    first, channels, sizes, padding = draw_window(draw, x)
    groups = draw.choice([1, 1, 1, *(count for count in (2, 3) if channels % count == 0)])
    features = groups * draw.choice([1, 2, 3, 4, 8])
    weights = draw.array(
        [*sizes, channels // groups, features], (math.prod(sizes) * channels) ** -0.5
    )
    steps = [draw.choice([1, 1, 2]), draw.choice([1, 1, 2])]
    dilates = padding == "SAME" and draw.random() < 0.2
    bias = draw.array([features])

    def apply(image: Tensor, first: bool) -> Tensor:
        strides = per_axis([1, 1] if dilates else steps, first)
        dilations = per_axis(steps if dilates else [1, 1], first)
        sums = tf.nn.conv2d(image, weights, strides, padding, format_of(first), dilations)
        return tf.nn.bias_add(sums, bias, format_of(first))

    return in_format(apply, first)


@recipe(3)
def depthwise(draw: Draw, x: Tensor) -> Layer:
    first, channels, sizes, padding = draw_window(draw, x)
    weights = draw.array([*sizes, channels, draw.choice([1, 1, 2])], 0.5)
    stride = draw.choice([1, 2])
    dilations = [2, 2] if stride == 1 and padding == "SAME" and draw.flag() else None

    def apply(image: Tensor, first: bool) -> Tensor:
        strides = per_axis([stride, stride], first)
        return tf.nn.depthwise_conv2d(image, weights, strides, padding, format_of(first), dilations)

    return in_format(apply, first)


@recipe(2)
def transposed_convolution(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim == 4)
    features, stride = draw.randint(1, 4), draw.choice([1, 2, 2, 3])
    weights = draw.array([draw.randint(1, 4), draw.randint(1, 4), features, x.shape[3]], 0.3)

    def layer(image: Tensor) -> Tensor:
        shape = tf.shape(image)
        result = [shape[0], shape[1] * stride, shape[2] * stride, features]
        return tf.nn.conv2d_transpose(image, weights, result, stride, "SAME")

    return layer


@recipe(2)
def volume(draw: Draw, x: Tensor) -> Layer:
    first, channels, sizes, padding = draw_window(draw, x, 3)
    weights = draw.array([*sizes, channels, draw.randint(1, 4)], 0.3)
    steps = [draw.choice([1, 2]) for _ in sizes]
    pool = draw.choice([None, tf.nn.max_pool3d, tf.nn.avg_pool3d])

    def apply(image: Tensor, first: bool) -> Tensor:
        settings = per_axis(steps, first), padding, format_of(first, "DHW")
        if pool:
            return pool(image, per_axis(sizes, first), *settings)
        return tf.nn.conv3d(image, weights, *settings)

    return in_format(apply, first)


@recipe(4)
def pooling(draw: Draw, x: Tensor) -> Layer:
    first, _, sizes, padding = draw_window(draw, x)
    steps = [draw.choice([1, 2]), draw.choice([1, 2, 3])]
    pool = draw.choice([tf.raw_ops.MaxPool, tf.raw_ops.MaxPoolV2, tf.raw_ops.AvgPool])
    operand = "value" if pool is tf.raw_ops.AvgPool else "input"

    def apply(image: Tensor, first: bool) -> Tensor:
        window = {"ksize": per_axis(sizes, first), "strides": per_axis(steps, first)}
        return pool(**{operand: image}, **window, padding=padding, data_format=format_of(first))

    return in_format(apply, first)


@recipe()
def pooling_with_positions(draw: Draw, x: Tensor) -> Layer:
    first, _, sizes, padding = draw_window(draw, x)
    require(not first)
    stride, with_batch = draw.choice([1, 2]), draw.flag()

    def layer(image: Tensor) -> Tensor:
        best, positions = tf.nn.max_pool_with_argmax(
            levels(image), sizes, stride, padding, include_batch_in_index=with_batch
        )
        return best * 0.3 + real(positions % 7)

    return layer


@recipe(2)
def batch_norm(draw: Draw, x: Tensor) -> Layer:
    first, channels, _, _ = draw_window(draw, x)
    scale, offset, mean, spread = (draw.array([channels]) for _ in range(4))
    trains = draw.random() < 0.3

    def apply(image: Tensor, first: bool) -> Tensor:
        return tf.compat.v1.nn.fused_batch_norm(
            image, scale, offset, mean, spread + 1.5, 0.1, format_of(first), trains
        )[0]

    return in_format(apply, first)


@recipe(3)
def image_op(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim == 4)
    size = [draw.randint(1, 9), draw.randint(1, 9)]
    corners, centres = draw.choice([(False, False), (True, False), (False, True)])
    sampling = {"size": size, "align_corners": corners, "half_pixel_centers": centres}
    block, window = draw.choice([2, 2, 3]), [1, draw.randint(1, 3), draw.randint(1, 2), 1]
    paddings = [[0, -x.shape[1] % block], [-x.shape[2] % 2, 0]]
    layers: list[Layer] = [
        lambda x: tf.raw_ops.ResizeBilinear(images=x, **sampling),
        lambda x: tf.raw_ops.ResizeNearestNeighbor(images=x, **sampling),
        lambda x: tf.raw_ops.ResizeBicubic(images=x, **sampling),
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.nn.space_to_depth(x, block),
        lambda x: tf.space_to_batch(x, [block, 2], paddings),
        lambda x: tf.batch_to_space(x, [1, block], [[0, 0], [1, 0]]),
        lambda x: tf.nn.local_response_normalization(x, block - 1),
        lambda x: tf.image.extract_patches(x, window, [1, 2, 1, 1], [1, 1, 1, 1], "SAME"),
    ]
    return draw.choice(layers)


@recipe(8)
def elementwise(draw: Draw, x: Tensor) -> Layer:
    shape = [draw.choice([1, extent]) for extent in x.shape[draw.randint(0, x.ndim) :]]
    other = draw.array(shape)
    layers: list[Layer] = [
        *(tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu, tf.nn.softplus, tf.nn.gelu),
        *(tf.nn.silu, tf.tanh, tf.sigmoid, tf.abs, tf.negative, tf.sin),
        lambda x: x + other,
        lambda x: other - x,
        lambda x: x * other,
        lambda x: x / (np.abs(other) + 0.5),
        lambda x: tf.maximum(x, other),
        lambda x: tf.math.squared_difference(x, other),
        lambda x: tf.where(levels(x) > 0, x, other),
        lambda x: tf.truncatediv(levels(x), 2.0),
        lambda x: tf.math.xlogy(levels(x), tf.abs(other) + 1.0),
        lambda x: real(tf.truncatediv(tf.cast(levels(x), tf.int32), -2) % 3),
    ]
    return draw.choice(layers)


@recipe(5)
def transpose(draw: Draw, x: Tensor) -> Layer:
    order = draw.sample(range(x.ndim), x.ndim)
    return lambda x: tf.transpose(x, order)


@recipe(6)
def reshape(draw: Draw, x: Tensor) -> Layer:
    keeps_batch = x.ndim > 0 and draw.flag()
    left = math.prod(x.shape[1:] if keeps_batch else x.shape)
    shape = []
    for _ in range(draw.choice([0, 1, 2, 2, 2, 3]) + (0 if keeps_batch else 1)):
        shape.append(draw.choice([factor for factor in range(1, left + 1) if left % factor == 0]))
        left //= shape[-1]
    shape.insert(draw.randint(0, len(shape)), draw.choice([left, -1]))
    return lambda x: tf.reshape(x, [tf.shape(x)[0], *shape] if keeps_batch else shape)


@recipe(3)
def change_rank(draw: Draw, x: Tensor) -> Layer:
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    if ones and x.ndim > 3:
        removed = draw.choice(ones)
        return lambda x: tf.squeeze(x, removed)
    axis = draw.randint(-x.ndim - 1, x.ndim)
    return lambda x: tf.expand_dims(x, axis)


@recipe(4)
def strided_slice(draw: Draw, x: Tensor) -> Layer:
    def entry(extent: int) -> int | slice:
        if draw.random() < 0.15:
            return draw.randrange(-extent, extent)
        start, stop = (draw.choice([None, None, draw.randint(-extent - 1, extent)]) for _ in "ab")
        return slice(start, stop, draw.choice([1, 1, 2, -1, -2]))

    entries: list[object] = [entry(extent) if draw.flag() else slice(None) for extent in x.shape]
    first = draw.randint(0, x.ndim)
    if draw.flag():
        entries[first : draw.randint(first, x.ndim)] = [Ellipsis]
    if draw.random() < 0.2:
        entries.insert(first, None)
    return lambda x: x[tuple(entries)]


@recipe(3)
def pad(draw: Draw, x: Tensor) -> Layer:
    mode = draw.choice(["CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC"])
    padded = [axis % x.ndim for axis in draw.axes(x)]
    amounts = [[draw.randint(0, 2) * (axis in padded) for _ in "ab"] for axis in range(x.ndim)]
    fill = draw.choice([0.0, 0.0, -1.5])
    return lambda x: tf.pad(x, amounts, mode, fill)


@recipe(9)
def move_along_axis(draw: Draw, x: Tensor) -> Layer:
    axis, axes = draw.axis(x), draw.axes(x)
    extent, rank = x.shape[axis], x.ndim
    cut, shifts = draw.randrange(extent), [draw.randint(-7, 7) for _ in axes]
    positions = draw.integers(draw.choice([[], [1], [3], [2, 2]]), extent)
    batched = draw.integers([x.shape[0], 2], extent)
    coordinates = np.stack([draw.integers([3], end) for end in x.shape[:2]], -1)
    repeats = [draw.choice([1, 1, 2]) for _ in range(rank)]
    start = [draw.randrange(end) for end in x.shape]
    lengths = draw.integers([x.shape[0]], extent + 1)
    layers: list[Layer] = [
        lambda x: tf.reverse(x, axes),
        lambda x: tf.roll(x, shifts, axes),
        lambda x: tf.tile(x, repeats),
        lambda x: tf.slice(x, start, [-1] * rank),
        lambda x: tf.gather(x, positions, axis=axis),
        lambda x: tf.gather(x, batched, axis=axis % rank, batch_dims=1),
        lambda x: tf.gather_nd(x, coordinates),
        lambda x: tf.concat(tf.split(x, [cut, -1], axis)[::-1], axis),
        lambda x: tf.multiply(*tf.split(x, 2, axis)),
        lambda x: tf.stack(tf.unstack(x, extent, axis)[cut:], axes[0]),
        lambda x: tf.concat([x, tf.tanh(x), x], axis),
        lambda x: tf.stack([x, -x], axis),
        lambda x: tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0)),
        lambda x: tf.reverse_sequence(x, lengths, axis % rank, 0),
    ]
    return draw.choice(layers)


@recipe(5)
def reduction(draw: Draw, x: Tensor) -> Layer:
    axis, axes, keeps = draw.axis(x), draw.axes(x), draw.random() < 0.7
    combine = draw.choice([tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min])
    layers: list[Layer] = [
        lambda x: combine(x, axes, keeps),
        lambda x: x - combine(x, axes, True),
        lambda x: tf.reduce_prod(tf.tanh(x), axes, keeps),
        lambda x: tf.reduce_logsumexp(x, axes, keeps),
        lambda x: tf.math.reduce_euclidean_norm(x, axes, keeps),
        lambda x: real(tf.reduce_any(levels(x) > 1, axes, keeps)),
        lambda x: tf.nn.softmax(x, axis),
        lambda x: tf.nn.log_softmax(x, axis),
        lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), 0.5, 2, 0.1),
    ]
    return draw.choice(layers)


@recipe(4)
def selection(draw: Draw, x: Tensor) -> Layer:
    axis, exclusive, reverse = draw.axis(x), draw.flag(), draw.flag()
    count, extent = draw.randint(1, x.shape[-1]), x.shape[axis]
    segments = draw.integers([x.shape[0]], 3)
    layers: list[Layer] = [
        lambda x: tf.cumsum(x, axis, exclusive, reverse),
        lambda x: real(tf.argmax(levels(x), axis)),
        lambda x: tf.one_hot(tf.argmin(levels(x), axis), extent, axis=axis),
        lambda x: tf.nn.top_k(x, count).values,
        lambda x: real(tf.nn.top_k(levels(x), count).indices),
        lambda x: tf.sort(x, axis),
        lambda x: tf.math.unsorted_segment_sum(x, segments, 3),
        lambda x: x + tf.reduce_sum(tf.boolean_mask(x, levels(x) > 0)) * 0.01,
    ]
    return draw.choice(layers)


@recipe(4)
def product(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim >= 2)
    axis = draw.axis(x) % x.ndim
    weights = draw.array([x.shape[-1], draw.choice([1, 3, 8])], x.shape[-1] ** -0.5)
    along = draw.array([x.shape[axis], 3], x.shape[axis] ** -0.5)
    layers: list[Layer] = [
        lambda x: x @ weights,
        lambda x: tf.matmul(x, tf.tanh(x), transpose_a=True) * 0.2,
        lambda x: tf.nn.softmax(tf.matmul(x, x, transpose_b=True) * 0.2) @ x,
        lambda x: tf.tensordot(x, along, [[axis], [0]]),
        lambda x: tf.einsum("...ij,jk->k...i", x, weights),
    ]
    return draw.choice(layers)


@recipe(2)
def matrix_op(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim >= 1)
    offset, below = draw.randint(-1, 1), draw.randint(-1, 2)
    labels = np.abs(draw.array(list(x.shape)))
    classes = draw.integers(list(x.shape[:-1]), x.shape[-1])
    mode = draw.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"])
    kind = draw.choice([np.int8, np.uint8])
    stored = draw.integers([x.shape[-1]], 256).astype(kind)
    quantized = tf.make_tensor_proto(
        stored.view((tf.qint8 if kind is np.int8 else tf.quint8).as_numpy_dtype)
    )
    layers: list[Layer] = [
        lambda x: tf.linalg.band_part(x, below, offset),
        lambda x: tf.linalg.diag(x, k=offset, padding_value=0.5),
        lambda x: tf.linalg.diag_part(x, k=offset),
        lambda x: tf.linalg.set_diag(x, -tf.linalg.diag_part(x, k=offset), k=offset),
        lambda x: tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(x) + 1.0),
        lambda x: tf.linalg.cross(x, labels),
        lambda x: tf.nn.softmax_cross_entropy_with_logits(labels, x) * 0.1,
        lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(classes, x),
        lambda x: x * tf.raw_ops.LinSpace(start=-1.0, stop=0.7, num=tf.shape(x)[-1]),
        lambda x: (
            x
            + tf.quantization.dequantize(
                tf.constant(tf.make_ndarray(quantized), quantized.dtype), -0.8, 1.3, mode
            )
        ),
    ]
    return draw.choice(layers)


def draw_layer(draw: Draw, x: Tensor, keeps_shape: bool = False) -> Layer:
    """A layer that suits `x`, and gives a modest tensor of modest numbers."""
    require(draw.depth < 3)
    for _ in range(50):
        draw.depth += 1
        try:
            layer = draw.choice(RECIPES)(draw, x)
            result = layer(x).numpy()
        except (UnsuitableError, ValueError, tf.errors.OpError):
            continue
        finally:
            draw.depth -= 1
        is_modest = 0 < result.size <= 1500 and result.ndim <= 5 and np.all(np.abs(result) < 20)
        if is_modest and (result.shape == x.shape or not keeps_shape):
            return layer
    raise UnsuitableError


@recipe(2)
def conditional(draw: Draw, x: Tensor) -> Layer:
    first, second = (draw_layer(draw, x, keeps_shape=True) for _ in "ab")
    threshold = draw.randint(-1, 2)

    def branch(x: Tensor) -> Tensor:
        return tf.cast(levels(tf.reduce_mean(x)), tf.int32) + threshold

    layers: list[Layer] = [
        lambda x: tf.cond(branch(x) > 0, lambda: first(x), lambda: second(x)),
        lambda x: tf.cond(tf.size(x) % 3 > 0, lambda: first(x), lambda: x),
        lambda x: tf.switch_case(branch(x), [lambda: first(x), lambda: x, lambda: second(x)]),
    ]
    return draw.choice(layers)


@recipe(2)
def loop(draw: Draw, x: Tensor) -> Layer:
    step = draw_layer(draw, x, keeps_shape=True)
    limit, from_data, collects = draw.randint(0, 3), draw.flag(), draw.flag()

    def layer(x: Tensor) -> Tensor:
        steps = tf.cast(levels(tf.reduce_max(x)), tf.int32) % 4 if from_data else limit
        history = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(0, x)

        def body(count: Tensor, last: Tensor, before: Tensor, history: Tensor) -> Tensor:
            state = tf.reshape(tf.tanh(step(last) - before), tf.shape(last))
            state.set_shape(last.shape)
            return count + 1, state, last, history.write(count + 1, state)

        _, last, before, history = tf.while_loop(
            lambda count, *_: count < steps, body, [0, x, x * 0.5, history]
        )
        return history.read(steps) + history.read(steps // 2) if collects else last + before

    return layer


@recipe(3)
def sequence(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim >= 1 and x.shape[0] <= 8)
    each = draw_layer(draw, x[0])
    weights = draw.array([2 * x.shape[-1], x.shape[-1]], x.shape[-1] ** -0.5)

    def indexed(x: Tensor) -> Tensor:
        steps = tf.cast(levels(tf.reduce_max(x)), tf.int32) % tf.shape(x)[0] + 1
        return tf.while_loop(
            lambda count, _: count < steps,
            lambda count, total: (count + 1, total * 0.5 + x[count] - x[-count - 1, ...] * 0.25),
            [0, tf.zeros_like(x[0])],
        )[1]

    layers: list[Layer] = [
        lambda x: tf.map_fn(each, x),
        lambda x: tf.scan(lambda state, item: tf.tanh(tf.concat([item, state], -1) @ weights), x),
        lambda x: tf.foldr(lambda state, item: tf.tanh(state - item), x),
        indexed,
    ]
    return draw.choice(layers)


@recipe()
def fused_lstm(draw: Draw, x: Tensor) -> Layer:
    require(x.ndim == 3)
    units, port = draw.randint(1, 4), draw.choice([1, 6])
    shapes = {"w": [x.shape[2] + units, 4 * units], "b": [4 * units]}
    shapes |= {name: [units] for name in ("wci", "wcf", "wco")}
    shapes |= {name: [x.shape[1], units] for name in ("cs_prev", "h_prev")}
    operands: dict[str, object] = {name: draw.array(shape, 0.5) for name, shape in shapes.items()}
    operands |= {"seq_len_max": draw.randint(1, x.shape[0]), "use_peephole": draw.flag()}
    op = draw.choice([tf.raw_ops.BlockLSTM, tf.raw_ops.BlockLSTMV2])
    return lambda x: op(x=x, **operands)[port]
