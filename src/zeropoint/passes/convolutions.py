"""Bringing other ops to the one convolution that the back end tunes."""

import dataclasses
import math

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Element
from zeropoint.errors import UnsupportedModel
from zeropoint.ir import Node, Value
from zeropoint.passes.rewrite import Rewriter


def lower_fully_connected(r: Rewriter, node: Node) -> Value | None:
    """A dense layer is a 1x1 convolution of an image that has a pixel for each row."""
    op = node.op
    if not isinstance(op, ops.FullyConnected):
        return None
    x, weights, bias = node.inputs
    (rows, depth), units = x.shape, weights.shape[0]
    image = r.apply(ops.Reshape((1, 1, rows, depth)), x, like=node)
    plain = r.apply(ops.Reinterpret(Element(weights.type.dtype)), weights, like=node)  # Reshape takes only one scale.
    plain = r.apply(ops.Reshape((units, 1, 1, depth)), plain, like=node)
    filters = r.apply(ops.Reinterpret(weights.element), plain, like=node)
    y = r.apply(ops.Conv2D(op.output, op.activation, op.rounding), image, filters, bias, like=node)
    return r.apply(ops.Reshape((rows, units)), y, like=node)


def lower_constant_matmul(r: Rewriter, node: Node) -> Value | None:
    """A product with one constant matrix is a dense layer, whose weights are packed when the code is made."""
    op = node.op
    if not isinstance(op, ops.BatchMatMul):
        return None
    a, b = node.inputs
    if b.data is None or b.type.size != math.prod(b.shape[-2:]) or not node.output.type.size:
        return None
    depth, units = b.shape[-2:]
    weights = r.builder.constant(b.data.reshape(depth, units).T, b.type.quantization)
    bias = r.builder.constant(np.zeros(units, a.type.dtype if a.element.is_float else np.int32))
    rows = r.apply(ops.Reshape((a.type.size // depth, depth)), a, like=node)
    y = r.apply(ops.FullyConnected(op.output, rounding=op.rounding), rows, weights, bias, like=node)
    return r.apply(ops.Reshape(node.output.shape), y, like=node)


def fold_padding(r: Rewriter, node: Node) -> Value | None:
    """Padding the height and width with the zero point is what a convolution's own padding does."""
    op = node.op
    if not isinstance(op, ops.Conv2D) or not (pad := r.producer(node.inputs[0])) or not isinstance(pad.op, ops.Pad):
        return None
    x = pad.inputs[0]
    batch, (top, bottom), (left, right), channels = pad.op.amounts
    if any(batch + channels) or pad.op.fill(x.element) != x.element.zero_point or not x.type.size:
        return None
    rows, columns = op.padding
    padding = (rows[0] + top, rows[1] + bottom), (columns[0] + left, columns[1] + right)
    try:
        return r.apply(dataclasses.replace(op, padding=padding), x, *node.inputs[1:], like=node, absorbing=(pad,))
    except UnsupportedModel:  # A convolution may pad only so far.
        return None
