"""Translation of the operators with weights or windows."""

import numpy as np

from zeropoint import ops
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value
from zeropoint.ops.checks import expect_positive, expect_rank
from zeropoint.ops.window import NO_PADDING, Padding, Pair


def _padding(c: Context, x: Value, size: Pair, dilation: Pair = (1, 1)) -> Padding:
    _, height, width, _ = expect_rank("input", x.type, 4)
    match c.options["padding"]:
        case 0:
            return ops.same_padding((height, width), size, c.pair("stride"), dilation)
        case 1:
            return NO_PADDING
        case other:
            raise InvalidModel(f"the padding must be SAME (0) or VALID (1), not {other}")


def _bias(c: Context, x: Value, weights: Value, position: int = 2) -> Value:
    if x.element.is_float and not weights.element.is_float:
        raise UnsupportedModel(
            "dynamic-range quantization (a float input with integer weights) is not supported",
            hint="convert the model again with full integer quantization",
        )
    record = c.optional(position)
    if record is None:
        return c.builder.constant(np.zeros(weights.shape[0], x.type.dtype if x.element.is_float else np.int32))
    # A bias's own scales are never used, and may have underflowed to zero.
    return c.input(position) if record.data is None else c.builder.constant(record.array().ravel())


def _convolution(c: Context, x: Value, weights: Value, groups: int) -> Value:
    dilation = c.pair("dilation")
    op = ops.Conv2D(
        c.output,
        c.activation,
        c.arithmetic.convolution,
        stride=c.pair("stride"),
        dilation=dilation,
        padding=_padding(c, x, (weights.shape[1], weights.shape[2]), dilation),
        groups=groups,
    )
    return c.builder.apply(op, x, weights, _bias(c, x, weights))


@rule("CONV_2D", 8, (2, 3), schema.CONV_2D)
def _conv_2d(c: Context) -> Value:
    x, weights = c.input(0), c.input(1)
    channels, depth = expect_rank("input", x.type, 4)[3], expect_rank("weights", weights.type, 4)[3]
    return _convolution(c, x, weights, max(channels // max(depth, 1), 1))


@rule("DEPTHWISE_CONV_2D", 7, (2, 3), schema.DEPTHWISE_CONV_2D)
def _depthwise_conv_2d(c: Context) -> Value:
    """The multiplier follows from the shapes. LiteRT ignores the option too, which some converters get wrong."""
    x, weights = c.input(0), c.input(1)
    if expect_rank("weights", weights.type, 4)[0] != 1:
        raise InvalidModel(f"the weights must have shape [1, height, width, outputs], not {list(weights.shape)}")
    weights = c.builder.apply(ops.Transpose((3, 1, 2, 0)), weights)
    return _convolution(c, x, weights, expect_rank("input", x.type, 4)[3])


@rule("FULLY_CONNECTED", 14, (2, 3), schema.FULLY_CONNECTED)
def _fully_connected(c: Context) -> Value:
    if c.options["weights_format"]:
        raise UnsupportedModel("weights in the shuffled format are not supported")
    x, weights = c.input(0), c.input(1)
    units, depth = expect_rank("weights", weights.type, 2)
    expect_positive("dimensions of the weights", weights.shape)
    keep_dims = c.options["keep_num_dims"]
    if x.type.size % depth or (keep_dims and x.shape[-1:] != (depth,)):
        raise InvalidModel(f"an input of shape {list(x.shape)} does not divide into rows of {depth} features")
    rows = c.builder.apply(ops.Reshape((x.type.size // depth, depth)), x)
    op = ops.FullyConnected(c.output, c.activation, c.arithmetic.fully_connected)
    y = c.builder.apply(op, rows, weights, _bias(c, x, weights))
    return c.builder.apply(ops.Reshape((*x.shape[:-1], units)), y) if keep_dims else y


@rule("AVERAGE_POOL_2D", 3, 1, schema.POOL_2D)
@rule("MAX_POOL_2D", 3, 1, schema.POOL_2D)
def _pool(c: Context) -> Value:
    pool = ops.MaxPool2D if c.record.origin.name == "MAX_POOL_2D" else ops.AveragePool2D
    # The stored values are pooled as they are, and then clamped in the output's quantization.
    x, size = c.builder.apply(ops.Reinterpret(c.output), c.input(0)), c.pair("filter")
    return c.builder.apply(pool(size, c.pair("stride"), _padding(c, x, size), c.activation), x)


@rule("RESIZE_BILINEAR", 4, 2, schema.RESIZE_BILINEAR)
@rule("RESIZE_NEAREST_NEIGHBOR", 4, 2, schema.RESIZE_NEAREST_NEIGHBOR)
def _resize(c: Context) -> Value:
    x = c.input(0)
    height, width = c.integers(1, "new size", 2)
    corners = c.options["align_corners"], c.options["half_pixel_centers"]
    if c.record.origin.name == "RESIZE_NEAREST_NEIGHBOR":
        return c.builder.apply(ops.ResizeNearest((height, width), *corners), x)
    return c.builder.apply(ops.ResizeBilinear((height, width), *corners, x.type.dtype == np.int8), x)
