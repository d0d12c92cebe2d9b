"""Normalizations and other layers, as formulas over simpler ops. They take float32 unless they say otherwise."""

import dataclasses
import math

import numpy as np

from zeropoint.arithmetic import Activation, Element, Rounding
from zeropoint.errors import InvalidModel
from zeropoint.ops.conversion import Cast
from zeropoint.ops.matmul import BatchMatMul
from zeropoint.ops.movement import Pad
from zeropoint.ops.pooling import AveragePool2D
from zeropoint.ops.powers import DivideBySqrt, Power
from zeropoint.ops.reduction import Mean, ReduceMax, Sum
from zeropoint.ops.selection import Maximum
from zeropoint.ops.terms import Term
from zeropoint.ops.unary import Clamp, Exp, Log, Sqrt


def centered(x: Term) -> Term:
    """A quantized tensor's stored values less its zero point, as plain int32."""
    return x.cast(np.int32) - x.element.zero_point if x.element.zero_point else x.cast(np.int32)


def saturate(x: Term, output: Element) -> Term:
    """Plain integers as the stored values of a narrower type."""
    return x.apply(Clamp(*output.limits)).apply(Cast(output))


def activate(x: Term, activation: Activation) -> Term:
    """An activation on its own, for any element type."""
    return x if activation is Activation.NONE else x.apply(Clamp(*activation.bounds(x.element)))


def standardize(x: Term, axes: tuple[int, ...], epsilon: Term | float) -> Term:
    """(x - mean) / sqrt(variance + epsilon) along some axes."""
    mean = Mean(axes, keep_dims=True)
    deviation = x - x.apply(mean)
    return deviation / ((deviation * deviation).apply(mean) + epsilon).apply(Sqrt())


def l2_normalize(x: Term, axis: int, output: Element) -> Term:
    """x / max(its length along an axis, 1e-6). Quantized bytes give 128ths, in integer arithmetic."""
    total = Sum((axis,), keep_dims=True)
    if x.element.is_float:
        return x / x.constant(1e-6).apply(Maximum(), (x * x).apply(total).apply(Sqrt()))
    values = centered(x)
    return saturate((values * 128).apply(DivideBySqrt(), (values * values).apply(total)) + output.zero_point, output)


def l2_pool(x: Term, pool: AveragePool2D) -> Term:
    """The root of the mean square in each window, before the pool's activation."""
    squares = (x * x).apply(dataclasses.replace(pool, activation=Activation.NONE))
    return activate(squares.apply(Sqrt()), pool.activation)


def local_response_normalize(x: Term, axis: int, radius: int, bias: Term, alpha: Term, beta: Term) -> Term:
    """x / (bias + alpha * the sum of squares within `radius` along an axis) ** beta."""
    radius = min(radius, x.shape[axis])
    window = 2 * radius + 1
    squares = (x * x).reshape(math.prod(x.shape[:axis]), x.shape[axis], 1, math.prod(x.shape[axis + 1 :]))
    means = squares.apply(Pad(((0, 0), (radius, radius), (0, 0), (0, 0)))).apply(AveragePool2D((window, 1)))
    return x * (means.reshape(*x.shape) * (alpha * window) + bias).apply(Power(), beta * -1)


def log_softmax(x: Term, axis: int, beta: Term | float) -> Term:
    """log(softmax(beta * x)) along an axis, for a positive beta."""
    shifted = (x - x.apply(ReduceMax((axis,), keep_dims=True))) * beta
    return shifted - shifted.apply(Exp()).apply(Sum((axis,), keep_dims=True)).apply(Log())


def batch_matmul(a: Term, b: Term, output: Element, rounding: Rounding) -> Term:
    """y[..., m, n] = sum over k of a[..., m, k] * b[..., k, n], for floats, int32 or quantized bytes."""
    (*batch, rows, depth), columns = a.shape, b.shape[-1]
    if b.shape != (*batch, depth, columns):
        raise InvalidModel(
            f"matrices of {rows}x{depth} in a batch of {batch} cannot be multiplied by "
            f"matrices of {b.shape[-2]}x{columns} in a batch of {list(b.shape[:-2])}"
        )
    if output.is_float or output.is_quantized:
        return a.apply(BatchMatMul(output, rounding), b)
    return (a.reshape(*batch, rows, depth, 1) * b.reshape(*batch, 1, depth, columns)).apply(Sum((-2,)))
