"""Random valid uses of each .tflite operator, with data, within what LiteRT's reference kernels survive."""

import math
from functools import partial

import numpy as np

from support.tflite_writer import NONE, RELU, RELU1, RELU6, SAME, VALID, Operator, Tensor, constant, variable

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


def layer(rng, dtype, input_shape, weights_shape, axis, terms, *, asymmetric=False):
    """An input, weights, a bias and an output, for sums of so many terms."""
    x, outputs = tensor(rng, dtype, input_shape), weights_shape[axis]
    if dtype == "float32":
        weights = constant(rng.normal(0, 0.3 / math.sqrt(terms), weights_shape), dtype)
        bias, y = constant(rng.normal(0, 1, outputs), dtype), x.like()
    else:
        # Small weights make the final shift short, which is where rounding twice shows most.
        largest = pick(rng, 2, 10, 127, 127)
        per_channel = dtype == "int8" and rng.random() < 0.6
        offset = between(rng, -100, 100) if dtype == "uint8" or (asymmetric and not per_channel) else 0
        centered = np.clip(rng.integers(-largest, largest + 1, weights_shape), -127 - offset, 127 - offset)
        spread = max(math.sqrt(terms * np.mean(centered**2) * np.mean((real(x) / x.scale) ** 2)), 10)
        scales = [scale_near(rng, 1 / (spread * x.scale)) for _ in range(outputs if per_channel else 1)]
        zero_point = middle(dtype) + offset
        weights = constant(centered + zero_point, dtype, scales, zero_point, axis=axis)
        bias = constant(rng.normal(0, spread / 2, outputs), "int32", x.scale * np.array(scales))
        drift = terms * centered.mean() * real(x).mean() * scales[0]
        y = result(rng, dtype, [2 + abs(drift)])
    weights.constant = rng.random() < 0.85
    bias.constant = rng.random() < 0.85
    return x, weights, bias, y


def window_options(rng):
    stride = pick(rng, [1, 1], [2, 2], between(rng, 1, 4, 2))
    return {"padding": pick(rng, SAME, VALID), **pair("stride", stride), "activation": activation(rng)}


def window_size(rng, largest=5):
    return pick(rng, [1, 1], [3, 3], between(rng, 1, largest, 2), between(rng, 1, largest, 2))


def image(rng, options, span):
    """A batch, height and width that give at least one output."""
    least = span if options["padding"] == VALID else (1, 1)
    return pick(rng, 1, 1, 2, 3), *(size + between(rng, 0, 11) for size in least)


@generates("CONV_2D DEPTHWISE_CONV_2D", LAYER_TYPES)
def convolution(rng, name, dtype):
    size, dilation = window_size(rng), pick(rng, [1, 1], [1, 1], between(rng, 1, 3, 2))
    options = window_options(rng) | pair("dilation", dilation)
    pixels = image(rng, options, [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)])
    depth, taps = channel_count(rng), math.prod(size)
    if name == "CONV_2D":
        groups = pick(rng, 1, 1, 1, 2, 3)
        weights_shape = (channel_count(rng) * groups, *size, depth)
        *inputs, y = layer(rng, dtype, (*pixels, depth * groups), weights_shape, 0, taps * depth)
    else:
        options["depth_multiplier"] = multiplier = pick(rng, 1, 1, 2, 3)
        *inputs, y = layer(rng, dtype, (*pixels, depth), (1, *size, depth * multiplier), 3, taps)
        inputs = pick(rng, inputs, inputs, inputs[:2])
    return Operator(name, inputs, [y], options)


@generates("TRANSPOSE_CONV", LAYER_TYPES)
def transposed_convolution(rng, name, dtype):
    size, options, depth, outputs = window_size(rng, 6), window_options(rng), channel_count(rng), channel_count(rng)
    batch, *grown = image(rng, options, size)
    stride = options["stride_h"], options["stride_w"]
    lost = size if options["padding"] == VALID else (1, 1)
    pixels = [(n - k) // s + 1 for n, k, s in zip(grown, lost, stride, strict=True)]
    terms = depth * max(math.prod(size) // math.prod(stride), 1)
    x, weights, bias, y = layer(rng, dtype, (batch, *pixels, depth), (outputs, *size, depth), 0, terms)
    inputs = [constant([batch, *grown, outputs]), weights, x, *pick(rng, [bias], [bias], [None], [])]
    return Operator(name, inputs, [y], options)


@generates("FULLY_CONNECTED", LAYER_TYPES)
def fully_connected(rng, name, dtype):
    depth, keep_dims = pick(rng, channel_count(rng), between(rng, 41, 300)), pick(rng, False, True)
    rows = between(rng, 1, 4, between(rng, 0, 3))
    shape = (*rows, depth) if keep_dims else pick(rng, (*rows, depth), (depth, *rows))
    x, weights, bias, y = layer(rng, dtype, shape, (channel_count(rng), depth), 0, depth, asymmetric=True)
    inputs = [x, weights, *pick(rng, [bias], [bias], [None], [])]
    return Operator(name, inputs, [y], {"activation": activation(rng), "keep_num_dims": keep_dims})


def copied(rng, x):
    """The output of an operator that copies stored values, however its output is quantized."""
    return pick(rng, x, x, tensor(rng, x.dtype, ())).like()


@generates("AVERAGE_POOL_2D MAX_POOL_2D", IMAGE_TYPES)
def pool(rng, name, dtype):
    size, options = pick(rng, [2, 2], window_size(rng), between(rng, 1, 12, 2)), window_options(rng)
    x = tensor(rng, dtype, (*image(rng, options, size), channel_count(rng)))
    return Operator(name, [x], [copied(rng, x)], options | pair("filter", size))


@generates("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", IMAGE_TYPES)
def resize(rng, name, dtype):
    x = tensor(rng, dtype, (between(rng, 1, 2), *between(rng, 1, 12, 2), channel_count(rng)))
    size = pick(rng, between(rng, 1, 30, 2), [2 * n for n in x.shape[1:3]])
    modes = [(False, False), (True, False), (False, True)] + [(True, True)] * (name != "RESIZE_BILINEAR")
    options = dict(zip(["align_corners", "half_pixel_centers"], pick(rng, *modes), strict=True))
    return Operator(name, [x, constant(size)], [copied(rng, x)], options)


def broadcast_inputs(rng, dtype, most=6):
    shape = any_shape(rng, most=most)
    partial_shapes = [[pick(rng, n, n, 1) for n in shape[between(rng, 0, len(shape)) :]] for _ in range(2)]
    shapes = pick(rng, [shape, shape], [shape, partial_shapes[0]], [partial_shapes[0], shape], partial_shapes)
    a, b = (tensor(rng, dtype, shape, pick(rng, 1.0, 4.0)) for shape in shapes)
    pick(rng, a, b).constant = rng.random() < 0.3
    return a, b


@generates("ADD SUB MUL", MOVED_TYPES)
@generates("ADD MUL", ["float16"])
def arithmetic(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype)
    if dtype in ("int32", "int64"):  # Signed overflow is undefined in C++.
        for x in (a, b):
            x.data >>= 4 * x.data.itemsize + 1 if name == "MUL" else 1
    y = result(rng, dtype, {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[name](real(a), real(b)))
    options = {"activation": activation(rng)}
    if dtype == "int16" and name != "MUL":
        options["pot_scale_int16"] = powers_of_two = rng.random() < 0.3
        if powers_of_two:
            y.scale = a.scale = b.scale = 2.0**-12
            pick(rng, a, b).scale /= 2 ** between(rng, 0, 4)
            b.data, b.shape = like(rng, b, a.shape).data // 2, a.shape
    return Operator(name, [a, b], [y], options)


@generates("DIV", [*IMAGE_TYPES, "int32"])
@generates("FLOOR_DIV", ["int8", "int16", "int32", "float32"])
def division(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 6 if name == "DIV" else 4)
    if dtype == "int32" or (name == "FLOOR_DIV" and dtype != "float32"):
        b.data >>= between(rng, 2, 8 * b.data.itemsize - 3)
    b.data[b.data == (b.zero_point if name == "DIV" else 0)] += 1
    if name == "FLOOR_DIV":
        if dtype != "float32":  # The smallest value over -1 is undefined in C++.
            a.data = np.maximum(a.data, np.iinfo(dtype).min + 1)
        return Operator(name, [a, b], [copied(rng, a)])
    return Operator(name, [a, b], [result(rng, dtype, real(a) / real(b))], {"activation": activation(rng)})


@generates("LOGISTIC", LAYER_TYPES)
def logistic(rng, name, dtype):
    x = tensor(rng, dtype, (*any_shape(rng), 7))
    y = Tensor(dtype, (), 1 / 256, middle(dtype) - 128) if is_quantized(dtype) else x.like()
    return Operator(name, [x], [y])


@generates("SQRT", ["int8", "float32"])
def square_root(rng, name, dtype):
    x = tensor(rng, dtype, (*any_shape(rng), 7))
    x.data = np.abs(x.data) if dtype == "float32" else np.maximum(x.data, x.zero_point)
    return Operator(name, [x], [result(rng, dtype, np.sqrt(real(x)))])


@generates("SOFTMAX", [*LAYER_TYPES, "int8 to int16", "uint8 to int16"])
def softmax(rng, name, dtype):
    dtype, output = dtype.split()[0], dtype.split()[-1]
    x = tensor(rng, dtype, (*between(rng, 1, 5, between(rng, 0, 3)), between(rng, 2, 40)), pick(rng, 0.5, 2, 4))
    y = x.like() if dtype == "float32" else Tensor(output, (), 1 / 256 ** np.dtype(output).itemsize)
    if is_quantized(output):
        y.zero_point = np.iinfo(output).min
    return Operator(name, [x], [y], {"beta": pick(rng, 1.0, rng.uniform(0.1, 3))})


def per_channel(rng, x):
    """Give a tensor a scale and a zero point for each index along some axis."""
    x.axis = between(rng, 0, len(x.shape) - 1)
    others = [tensor(rng, x.dtype, ()) for _ in range(x.shape[x.axis])]
    x.scale, x.zero_point = [t.scale for t in others], [t.zero_point for t in others]


_REQUANTIZED = [f"{a} to {b}" for a in BYTES for b in [*BYTES, "int16"]]
_REQUANTIZED += ["int16 to int8", "int16 to int16", "int16 to int32", "int32 to int8", "int32 to int16"]


@generates("QUANTIZE", _REQUANTIZED)
def requantize(rng, name, dtype):
    source, target = dtype.split(" to ")
    x = tensor(rng, source, (*any_shape(rng), 7))
    if source == "int32":
        x.scale, x.data = scale_near(rng, 1e-6), x.data >> between(rng, 1, 16)
    y = Tensor(target, (), scale_near(rng, x.scale / 100)) if target == "int32" else result(rng, target, real(x))
    return Operator(name, [x], [y])


@generates("QUANTIZE", [*BYTES, "int16"])
def quantize(rng, name, dtype):
    y = tensor(rng, dtype, (*any_shape(rng), 7))
    ties = real(y) + y.scale * rng.choice([0.5, -0.5, rng.random()], y.shape)
    if rng.random() < 0.3:
        per_channel(rng, y)
    return Operator(name, [variable(ties, "float32")], [y])


@generates("DEQUANTIZE", [*BYTES, "int16", "float16"])
def dequantize(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    if dtype in BYTES and rng.random() < 0.3:
        per_channel(rng, x)
    return Operator(name, [x], [Tensor("float32")])


_CAST_TYPES = [*MOVED_TYPES, "bool", "uint16", "uint32", "float16", "float64"]


@generates("CAST", _CAST_TYPES)
def cast(rng, name, dtype):
    x = tensor(rng, dtype, (*any_shape(rng), 7))
    if dtype.startswith("float"):
        ends = [sign * 2.0**bits + step for sign in (1, -1) for bits in (7, 8, 15, 16, 31, 32, 63) for step in (0, -1)]
        edges = rng.choice([*ends, 0, -0.5, 0.99, np.inf, -np.inf, np.nan], x.shape)
        with np.errstate(over="ignore"):
            x.data = np.where(rng.random(x.shape) < 0.3, edges, x.data * 30).astype(dtype)
    return Operator(name, [x], [Tensor(pick(rng, *_CAST_TYPES))])


def axis_of(rng, rank):
    return between(rng, -rank, rank - 1)


@generates("MEAN", [*LAYER_TYPES, "int32", "int64"])
def mean(rng, name, dtype):
    shape = pick(rng, any_shape(rng), (between(rng, 1, 2), *between(rng, 1, 9, 2), channel_count(rng)))
    axes = [axis_of(rng, len(shape)) for _ in range(between(rng, 0, 3))]
    axes = pick(rng, axes, [1, 2]) if len(shape) == 4 else axes
    x = tensor(rng, dtype, shape)
    if dtype == "int64":
        x.data >>= 16
    y = pick(rng, x.like(), result(rng, dtype, real(x).mean(tuple({axis % len(shape) for axis in axes}))))
    return Operator(name, [x, constant(axes)], [y], {"keep_dims": pick(rng, False, True)})


@generates("ARG_MAX", [*LAYER_TYPES, "int32", "bool"])
def arg_max(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    x.data = rng.choice(values(rng, dtype, pick(rng, 3, 100)), x.shape).astype(dtype)  # With many ties.
    axis = constant(pick(rng, -1, [axis_of(rng, len(x.shape))]), pick(rng, "int32", "int64"))
    output, code = pick(rng, ("int32", 2), ("int64", 4))
    return Operator(name, [x, axis], [Tensor(output)], {"output_type": code})


@generates("RESHAPE", [*MOVED_TYPES, "bool"])
def reshape(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    shape = pick(rng, rng.permutation([*x.shape, 1]).tolist(), [x.data.size])
    shape[rng.integers(len(shape))] = -1
    # The operand wins if it is a list of int32, and the option otherwise.
    operands, option = pick(rng, ([constant(shape)], [7]), ([], shape), ([constant([shape[::-1]])], shape))
    return Operator(name, [x, *operands], [copied(rng, x)], {"new_shape": option})


@generates("CONCATENATION", [*MOVED_TYPES, "bool"])
def concatenation(rng, name, dtype):
    first = tensor(rng, dtype, any_shape(rng))
    inputs, axis = [first], axis_of(rng, len(first.shape))
    for _ in range(between(rng, 0, 3)):
        shape = list(first.shape)
        shape[axis] = between(rng, 1, 20)
        inputs.append(like(rng, first, shape) if dtype == "int8" else tensor(rng, dtype, shape))
        inputs[-1].constant = rng.random() < 0.2
    return Operator(name, inputs, [first.like()], {"axis": axis})


@generates("PACK", MOVED_TYPES)
def pack(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng)[between(rng, 0, 1) :])
    inputs = [x, *(like(rng, x, x.shape) for _ in range(between(rng, 0, 3)))]
    return Operator(name, inputs, [x.like()], {"values_count": len(inputs), "axis": axis_of(rng, len(x.shape) + 1)})


@generates("UNPACK", [*IMAGE_TYPES, "int32", "bool"])
def unpack(rng, name, dtype):
    x = tensor(rng, dtype, between(rng, 1, 5, between(rng, 1, 5)))
    axis = axis_of(rng, len(x.shape))
    return Operator(name, [x], [x.like() for _ in range(x.shape[axis])], {"num": x.shape[axis], "axis": axis})


@generates("PAD MIRROR_PAD", MOVED_TYPES)
def pad(rng, name, dtype):
    x, symmetric = tensor(rng, dtype, any_shape(rng)), between(rng, 0, 1)
    limits = [3 if name == "PAD" else size - 1 + symmetric for size in x.shape]
    amounts = constant([pick(rng, [0, 0], *between(rng, 0, n, (2, 2))) for n in limits], pick(rng, "int32", "int64"))
    if name == "PAD":
        return Operator(name, [x, amounts], [copied(rng, x)])
    return Operator(name, [x, amounts], [x.like()], {"mode": symmetric})


@generates("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", MOVED_TYPES)
def batch_and_space(rng, name, dtype):
    axes = pick(rng, 1, 2, 2)
    batch, block, blocks = between(rng, 1, 3), between(rng, 1, 4, axes), between(rng, 1, 5, axes)
    grown = [a * b for a, b in zip(block, blocks, strict=True)]
    margins = [pick(rng, [0, 0], between(rng, 0, (size - 1) // 2, 2)) for size in grown]
    if name == "BATCH_TO_SPACE_ND":
        shape = (batch * math.prod(block), *blocks)
    else:
        shape = (batch, *(size - sum(margin) for size, margin in zip(grown, margins, strict=True)))
    x = tensor(rng, dtype, (*shape, channel_count(rng)))
    return Operator(name, [x, constant(block), constant(margins)], [x.like()])


@generates("GATHER_ND", [*MOVED_TYPES, "bool"])
def gather_nd(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    addressed, leading = x.shape[: between(rng, 1, len(x.shape))], between(rng, 1, 4, between(rng, 0, 3))
    indices = variable(rng.integers(0, addressed, (*leading, len(addressed))), pick(rng, "int16", "int32", "int64"))
    pick(rng, x, indices).constant = rng.random() < 0.4
    return Operator(name, [x, indices], [copied(rng, x)])
