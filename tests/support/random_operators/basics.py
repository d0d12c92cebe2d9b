"""The table of generators, and the random tensors and options that they share."""

import math
from functools import partial

import numpy as np

from support.tflite_writer import NONE, RELU, RELU1, RELU6, SAME, VALID, Tensor, variable

BYTES = ["int8", "uint8"]
LAYER_TYPES = [*BYTES, "float32"]
IMAGE_TYPES = [*LAYER_TYPES, "int16"]
MOVED_TYPES = [*IMAGE_TYPES, "int32", "int64"]

GENERATORS = {}
"""(operator, element type) -> a function of a random generator that gives an `Operator`."""


def generates(names, dtypes):
    def register(generate):
        for name in names.split():
            GENERATORS.update({(name, dtype): partial(generate, name=name, dtype=dtype) for dtype in dtypes})
        return generate

    return register


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def between(rng, low, high, count=None):
    return np.asarray(rng.integers(low, high + 1, count)).tolist()


def channel_count(rng):
    return pick(rng, between(rng, 1, 5), between(rng, 6, 40), pick(rng, 8, 16, 32, 64, 67))


def any_shape(rng, least=1, most=5):
    return (*between(rng, 1, 4, between(rng, least, most) - 1), channel_count(rng))


def scale_near(rng, size):
    """Powers of two give exact ties, and short decimals give near ties, which tell rival roundings apart."""
    size *= rng.uniform(0.8, 1.25)
    return pick(rng, size, 2.0 ** round(math.log2(size)), float(f"{size:.0e}"))


def is_quantized(dtype):
    return dtype in ("int8", "uint8", "int16")


def middle(dtype):
    return 128 if dtype == "uint8" else 0


def values(rng, dtype, shape):
    """Values from all of a type, with its ends more often than chance would give them."""
    if dtype == "bool":
        return rng.random(shape) < 0.3
    if dtype.startswith("float"):
        return rng.normal(0, 3, shape)
    limits = np.iinfo(dtype)
    ends = rng.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(rng.random(shape) < 0.05, ends, rng.integers(limits.min, limits.max, shape, dtype, True))


def tensor(rng, dtype, shape, reach=4.0):
    """An input whose real values go up to about `reach`."""
    if not is_quantized(dtype):
        return variable(values(rng, dtype, shape), dtype)
    limits = np.iinfo(dtype)
    scale = scale_near(rng, 2 * reach / (limits.max - limits.min) * rng.uniform(0.5, 2))
    zero_point = 0 if dtype == "int16" else pick(rng, limits.min, middle(dtype) + between(rng, -100, 100))
    return variable(values(rng, dtype, shape), dtype, scale, zero_point)


def like(rng, x, shape):
    return variable(values(rng, x.dtype, shape), x.dtype, x.scale, x.zero_point)


def real(x):
    return x.data if x.scale is None else x.scale * (x.data.astype(float) - x.zero_point)


def result(rng, dtype, reals):
    """An output that has room for most of these real values."""
    if not is_quantized(dtype):
        return Tensor(dtype)
    reach = max(np.quantile(np.abs(reals), 0.9), 1e-3)
    if dtype == "int16":
        return Tensor(dtype, (), scale_near(rng, reach / 20000))
    return Tensor(dtype, (), scale_near(rng, reach / 80), middle(dtype) + between(rng, -30, 30))


def activation(rng):
    return pick(rng, NONE, NONE, NONE, RELU, RELU1, RELU6)


def pair(name, values):
    return {f"{name}_h": values[0], f"{name}_w": values[1]}


def copied(rng, x):
    """The output of an operator that copies stored values, however its output is quantized."""
    return pick(rng, x, x, tensor(rng, x.dtype, ())).like()


def axis_of(rng, rank):
    return between(rng, -rank, rank - 1)


def per_channel(rng, x):
    """Give a tensor a scale and a zero point for each index along some axis."""
    x.axis = between(rng, 0, len(x.shape) - 1)
    others = [tensor(rng, x.dtype, ()) for _ in range(x.shape[x.axis])]
    x.scale, x.zero_point = [t.scale for t in others], [t.zero_point for t in others]


def broadcast_inputs(rng, dtype, most=6):
    shape = any_shape(rng, most=most)
    partial_shapes = [[pick(rng, n, n, 1) for n in shape[between(rng, 0, len(shape)) :]] for _ in range(2)]
    shapes = pick(rng, [shape, shape], [shape, partial_shapes[0]], [partial_shapes[0], shape], partial_shapes)
    a, b = (tensor(rng, dtype, shape, pick(rng, 1.0, 4.0)) for shape in shapes)
    pick(rng, a, b).constant = rng.random() < 0.3
    return a, b


def window_options(rng):
    stride = pick(rng, [1, 1], [2, 2], between(rng, 1, 4, 2))
    return {"padding": pick(rng, SAME, VALID), **pair("stride", stride), "activation": activation(rng)}


def window_size(rng, largest=5):
    return pick(rng, [1, 1], [3, 3], between(rng, 1, largest, 2), between(rng, 1, largest, 2))


def image(rng, options, span):
    """A batch, height and width that give at least one output."""
    least = span if options["padding"] == VALID else (1, 1)
    return pick(rng, 1, 1, 2, 3), *(size + between(rng, 0, 11) for size in least)
