"""Convolutions: of floats, of integers, and of floats that stand for integers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from zeropoint import limits, ops
from zeropoint.arithmetic import Activation, Element, Rounding
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.onnx.context import Context, Ints, expect_choice, operator_form, rule
from zeropoint.frontends.onnx.operand import Operand, channels_first
from zeropoint.frontends.onnx.quantization import (
    SUMS,
    dequantized,
    is_bytes,
    is_integer_bias,
    output_element,
    product_scales,
)
from zeropoint.frontends.onnx.windows import AUTO_PADS, as_image, from_image, pair, window_of
from zeropoint.ops.checks import expect_positive
from zeropoint.ops.terms import Term, join
from zeropoint.ops.window import NO_PADDING, Window

Layer = Callable[[Operand, Operand, Term | None, Element | None], Term]
"""From the stored values of an input and of weights, a bias and the output's type, to an NHWC result."""


def _bias_or_zeros(bias: Term | None, filters: Term) -> Term:
    if bias:
        return bias.reinterpret(Element(bias.element.dtype))
    return filters.constant(np.zeros(limits.table(filters.shape[0])), None if filters.element.is_float else np.int32)


def _convolution(window: Window, groups: int) -> Layer:
    def layer(x: Operand, weights: Operand, bias: Term | None, output: Element | None) -> Term:
        op = ops.Conv2D(
            output, Activation.NONE, Rounding.FLOAT32, window.stride, window.dilation, window.padding, groups
        )
        filters = as_image(weights)
        return as_image(x).apply(op, filters, _bias_or_zeros(bias, filters))

    return layer


def _in_floats(layer: Layer, x: Operand, weights: Operand, bias: Operand | None, scale_axis: int | None) -> Operand:
    """If both factors stand for integers, only the scales and the bias are applied in floating point."""
    if not (is_bytes(x) and is_bytes(weights, scale_axis)):
        return from_image(layer(x.plain(), weights.plain(), bias.values() if bias else None, None), x.rank)
    y = layer(x, weights, None, SUMS).cast(np.float32)
    y = y * y.constant(product_scales(x, weights))
    if bias and bias.shape != y.shape[-1:]:
        raise InvalidModel(f"the bias must have shape {list(y.shape[-1:])}, not {list(bias.shape)}")
    return from_image(y + bias.values() if bias else y, x.rank)


def _in_integers(
    layer: Layer, output: Element, x: Operand, weights: Operand, bias: Operand | None, scale_axis: int | None
) -> Operand | None:
    if not (is_bytes(x) and is_bytes(weights, scale_axis) and is_integer_bias(bias, x, weights)):
        return None
    return from_image(layer(x, weights, bias.stored if bias else None, output), x.rank)


@rule("Conv", attributes=window_of)
def _conv(c: Context, x: Operand, weights: Operand, bias: Operand | None, *, group: int = 1, **window: Any) -> Operand:
    return _in_floats(_convolution(window_of(x, weights, **window), group), x, weights, bias, 0)


@operator_form("Conv")
def _quantized_conv(
    c: Context, output: Element, x: Operand, weights: Operand, bias: Operand | None, *, group: int = 1, **window: Any
) -> Operand | None:
    return _in_integers(_convolution(window_of(x, weights, **window), group), output, x, weights, bias, 0)


@rule("QLinearConv", "com.microsoft.QLinearConv", attributes=window_of)
def _qlinear_conv(
    c: Context,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    weights: Operand,
    w_scale: Operand,
    w_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
    bias: Operand | None,
    *,
    group: int = 1,
    channels_last: int = 0,
    **window: Any,
) -> Operand:
    x, weights = dequantized(x, x_scale, x_zero), dequantized(weights, w_scale, w_zero, 0)
    x = channels_first(x) if channels_last else x
    layer = _convolution(window_of(x, weights, **window), group)
    y = from_image(layer(x, weights, bias.values() if bias else None, output_element(y_scale, y_zero, x.dtype)), x.rank)
    return Operand.of(y.stored) if channels_last else y


@rule("ConvInteger", attributes=window_of)
def _conv_integer(
    c: Context,
    x: Operand,
    weights: Operand,
    x_zero: Operand | None,
    w_zero: Operand | None,
    *,
    group: int = 1,
    **attributes: Any,
) -> Operand:
    """A zero point p that is known only at run time fills the padding, and p * sum(w) comes off afterwards."""
    one = c.constant(1, np.float32)
    weights, window = dequantized(weights, one, w_zero, 0), window_of(x, weights, **attributes)
    if x_zero is None or x_zero.is_constant:
        return from_image(_convolution(window, group)(dequantized(x, one, x_zero), weights, None, SUMS), x.rank)

    image, zero = as_image(x.plain()), x_zero.reshape().values()
    if zero.element != image.element:
        raise InvalidModel(f"{x.dtype} values cannot have a {x_zero.dtype} zero point")
    if window.padding != NO_PADDING:
        padded = image.apply(ops.Pad(((0, 0), *window.padding, (0, 0))))
        limits.table(padded.shape[1] * padded.shape[2])
        inside = np.pad(np.ones((*image.shape[1:3], 1), bool), (*window.padding, (0, 0)))
        image = image.constant(inside, bool).select(padded, zero)
    layer = _convolution(dataclasses.replace(window, padding=NO_PADDING), group)
    sums = layer(dequantized(from_image(image, x.rank), one, None), weights, None, SUMS)
    centered = as_image(weights).apply(ops.Dequantize()).cast(np.int32)
    return from_image(sums - centered.apply(ops.Sum((1, 2, 3))) * zero.cast(np.int32), x.rank)


def _transposed_convolution(
    x: Operand,
    weights: Operand,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Layer:
    window = window_of(x, weights, dilations=dilations, kernel_shape=kernel_shape, pads=pads, strides=strides)
    expect_choice("auto_pad", auto_pad, AUTO_PADS)
    expect_positive("number of groups", [group])
    if x.shape[1] != weights.shape[0] or x.shape[1] % group:
        raise InvalidModel(f"weights {list(weights.shape)} in {group} group(s) do not fit {x.shape[1]} channels")
    if window.dilation != (1, 1):
        raise UnsupportedModel("a dilated transposed convolution is not supported")

    def along(axis: int) -> tuple[int, int]:
        """The cells that are cropped from the start, and those that are kept."""
        cells, stride = as_image(x).shape[1 + axis], window.stride[axis]
        full = (cells - 1) * stride + window.size[axis] + pair("output_padding", output_padding, x, 0)[axis]
        if output_shape is None and not auto_pad.startswith("SAME"):
            return window.padding[axis][0], full - sum(window.padding[axis])
        size = pair("output_shape", output_shape[2 - x.rank :], x)[axis] if output_shape else cells * stride
        excess = max(full - size, 0)
        return excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2, size

    (top, height), (left, width) = along(0), along(1)

    def layer(x: Operand, weights: Operand, bias: Term | None, output: Element | None) -> Term:
        op = ops.TransposeConv2D(
            output, rounding=Rounding.FLOAT32, stride=window.stride, crop=(top, left), size=(height, width)
        )
        filters = as_image(weights.transpose(1, 0, *range(2, x.rank))).split(3, group)
        if bias and bias.shape != (group * weights.shape[1],):
            raise InvalidModel(f"the bias must have shape [{group * weights.shape[1]}], not {list(bias.shape)}")
        biases = (
            _bias_or_zeros(bias, filters[0]).split(0, group) if bias else [_bias_or_zeros(None, filters[0])] * group
        )
        groups = zip(as_image(x).split(3, group), filters, biases, strict=True)
        return join([image.apply(op, w, b) for image, w, b in groups], 3)

    return layer


@rule("ConvTranspose", attributes=_transposed_convolution)
def _conv_transpose(c: Context, x: Operand, weights: Operand, bias: Operand | None, **attributes: Any) -> Operand:
    layer = _transposed_convolution(x, weights, **attributes)
    return _in_floats(layer, x, weights, bias, 1 if attributes.get("group", 1) == 1 else None)


@operator_form("ConvTranspose")
def _quantized_conv_transpose(
    c: Context, output: Element, x: Operand, weights: Operand, bias: Operand | None, **attributes: Any
) -> Operand | None:
    layer = _transposed_convolution(x, weights, **attributes)
    return _in_integers(layer, output, x, weights, bias, 1 if attributes.get("group", 1) == 1 else None)
