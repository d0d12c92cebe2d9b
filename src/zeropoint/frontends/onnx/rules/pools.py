"""Pools."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zeropoint import limits, ops
from zeropoint.arithmetic import Activation, Element
from zeropoint.errors import InvalidModel
from zeropoint.frontends.onnx.context import Context, operator_form, rule
from zeropoint.frontends.onnx.operand import Operand, channels_first
from zeropoint.frontends.onnx.quantization import dequantized, in_steps, is_bytes, output_element
from zeropoint.frontends.onnx.windows import as_image, from_image, window_of
from zeropoint.ops.pooling import Pool2D
from zeropoint.ops.terms import Term
from zeropoint.ops.window import NO_PADDING, Pair, Window


def _rounded_up(window: Window, image: Term) -> Window:
    """With the padding for one more output wherever cells are left over, unless it would start beyond the input."""

    def along(axis: int) -> Pair:
        (before, after), cells, stride = window.padding[axis], image.shape[1 + axis], window.stride[axis]
        last = -(-(before + cells + after - window.span(axis)) // stride)
        last -= last * stride >= before + cells
        return before, max(last * stride + window.span(axis) - before - cells, 0)

    return dataclasses.replace(window, padding=(along(0), along(1)))


def _pooled(
    image: Term, window: Window, pool: type[Pool2D], combine: Callable[[Term, Term], Term], fill: float
) -> Term:
    """The pools have no dilation, so a dilated window combines a slice for each of its taps."""
    if window.dilation == (1, 1):
        return image.apply(pool(window.size, window.stride, window.padding))
    limits.check(math.prod(window.size), limits.UNROLLED_TAPS, "taps", "its dilated window")
    outputs = window.output_size(*image.shape[1:3])
    padded = image.apply(ops.Pad(((0, 0), *window.padding, (0, 0)), fill))

    def cells(axis: int, tap: int) -> range:
        return range(tap * window.dilation[axis], padded.shape[1 + axis], window.stride[axis])[: outputs[axis]]

    taps = (padded.take(1, cells(0, i)).take(2, cells(1, j)) for i, j in np.ndindex(window.size))
    return functools.reduce(combine, taps)


@rule("MaxPool", attributes=window_of)
def _max_pool(c: Context, x: Operand, *, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any) -> Operand:
    """`storage_order` concerns only the output of indices, which is refused."""
    x = x.movable()
    image, window = as_image(x), window_of(x, **attributes)
    window, lowest = _rounded_up(window, image) if ceil_mode else window, Activation.NONE.bounds(image.element)[0]
    y = from_image(_pooled(image, window, ops.MaxPool2D, lambda a, b: a.maximum(b), lowest), x.rank)
    return x.like(y.stored, y.order)


@rule("com.microsoft.NhwcMaxPool", attributes=window_of)
def _nhwc_max_pool(c: Context, x: Operand, *, ceil_mode: int = 0, **attributes: Any) -> Operand:
    return x.like(_max_pool(c, channels_first(x), ceil_mode=ceil_mode, **attributes).stored)


@rule("AveragePool", attributes=window_of)
def _average_pool(
    c: Context, x: Operand, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Operand:
    image, given = as_image(x.plain()), window_of(x, **attributes)
    window = _rounded_up(given, image) if ceil_mode else given
    sums = _pooled(image.cast(np.float32), window, ops.SumPool2D, Term.__add__, 0)

    def counts(axis: int) -> np.ndarray:
        """The padding that `ceil_mode` adds never counts."""
        before, after = given.padding[axis] if count_include_pad else (0, 0)
        limits.table(sums.shape[1 + axis] * window.size[axis])
        starts = np.arange(sums.shape[1 + axis])[:, None] * window.stride[axis] - window.padding[axis][0]
        taps = starts + np.arange(window.size[axis]) * window.dilation[axis]
        return ((taps >= -before) & (taps < image.shape[1 + axis] + after)).sum(1)

    rows, columns = (x[:1] if np.unique(x).size == 1 else x for x in map(counts, (0, 1)))
    limits.table(rows.size * columns.size)
    divisor = sums.constant(np.outer(rows, columns)[:, :, None])
    return from_image((sums / divisor).cast(x.dtype), x.rank)


def _spatial_axes(x: Operand) -> tuple[int, ...]:
    if x.rank < 3:
        raise InvalidModel(f"the input needs a batch, channels and a spatial axis, but has shape {list(x.shape)}")
    return tuple(map(x.position, range(2, x.rank)))


@rule("GlobalMaxPool")
def _global_max_pool(c: Context, x: Operand) -> Operand:
    x = x.movable()
    return x.like(x.stored.apply(ops.ReduceMax(_spatial_axes(x), keep_dims=True)), x.order)


@rule("GlobalAveragePool")
def _global_average_pool(c: Context, x: Operand) -> Operand:
    return Operand(x.values(x.order).apply(ops.Mean(_spatial_axes(x), keep_dims=True)), x.order)


@operator_form("GlobalAveragePool")
def _quantized_global_average(c: Context, output: Element, x: Operand) -> Operand | None:
    """The exact sum, times the float32 x_scale / (y_scale * count)."""
    if not is_bytes(x):
        return None
    element, count = x.stored.element, math.prod(x.shape[2:])
    sums = x.stored.cast(np.int32).apply(ops.Sum(_spatial_axes(x), keep_dims=True)) - count * element.zero_point
    ratio = np.float32(element.scale) / (np.float32(output.scale) * np.float32(count))
    return Operand(in_steps(sums.cast(np.float32) * float(ratio), output, zero_point=output.zero_point), x.order)


@operator_form("AveragePool")
def _quantized_average(
    c: Context, output: Element, x: Operand, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Operand | None:
    """The float32 average is divided by the scale, and the zero point is added before the rounding."""
    if not is_bytes(x):
        return None
    window = window_of(x, **attributes)
    if (window.size, window.padding, window.dilation) == (as_image(x).shape[1:3], NO_PADDING, (1, 1)):
        return _quantized_global_average(c, output, x)
    y = _average_pool(c, x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **attributes)
    return Operand(in_steps(y.stored / output.scale + output.zero_point, output), y.order)


def _qlinear_pool(
    form: Callable[..., Operand | None], c: Context, inputs: list[Any], channels_last: int, **attributes: Any
) -> Operand:
    x, x_scale, x_zero, y_scale, y_zero = inputs
    output, x = output_element(y_scale, y_zero, x.dtype), dequantized(x, x_scale, x_zero)
    y = form(c, output, channels_first(x) if channels_last else x, **attributes)
    if y is None:
        raise InvalidModel(f"the input must be int8 or uint8, not {x.stored.element.dtype}")
    return y.transpose(0, *range(2, y.rank), 1) if channels_last else y


@rule("com.microsoft.QLinearGlobalAveragePool")
def _qlinear_global_average_pool(
    c: Context,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
    *,
    channels_last: int = 0,
) -> Operand:
    return _qlinear_pool(_quantized_global_average, c, [x, x_scale, x_zero, y_scale, y_zero], channels_last)


@rule("com.microsoft.QLinearAveragePool", attributes=window_of)
def _qlinear_average_pool(
    c: Context,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand | None,
    y_scale: Operand,
    y_zero: Operand | None,
    *,
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Operand:
    """Unlike AveragePool, it counts the padding that `ceil_mode` adds, if it counts padding at all."""
    if ceil_mode and count_include_pad:
        view = channels_first(x) if channels_last else x
        (top, bottom), (left, right) = _rounded_up(window_of(view, **attributes), as_image(view)).padding
        attributes |= {"auto_pad": "NOTSET", "pads": (top, left, bottom, right) if x.rank == 4 else (left, right)}
    attributes |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return _qlinear_pool(_quantized_average, c, [x, x_scale, x_zero, y_scale, y_zero], channels_last, **attributes)
