"""Bringing products of 16-bit values to the kernels whose sums have 32 bits."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation, Element, Quantization, Requantizer
from zeropoint.ir import Node, Op, Tensor, TensorType, Value
from zeropoint.ops.contraction import Contraction
from zeropoint.ops.elementwise import Elementwise
from zeropoint.passes.rewrite import Rewriter

_SUMS = Element(np.int32)


@dataclass(frozen=True, eq=False)
class RequantizeSums(Elementwise):
    """The end of a layer, by itself. Channels lie along the last axis."""

    requantizer: Requantizer

    def infer(self, sums: TensorType) -> TensorType:
        return TensorType(self.requantizer.output, sums.shape)

    def compute(self, sums: Tensor) -> np.ndarray:
        return self.requantizer(sums.data)


def _sums_fit(weights: Value) -> bool:
    """Whether no 16-bit input can overflow a 32-bit sum."""
    if weights.data is None:
        return 255 * (weights.type.size // weights.shape[0]) < 2**16
    centered = Tensor(weights.element, weights.data).centered()
    return bool(np.abs(centered).reshape(len(centered), -1).sum(1).max() < 2**16)


def lower_wide_products(r: Rewriter, node: Node) -> Value | None:
    """Where a sum could overflow, x = 256 * high + low is multiplied a byte at a time."""
    op = node.op
    if not isinstance(op, Contraction | ops.BatchMatMul) or node.output.type.dtype != np.int16:
        return None
    x, weights, *bias = node.inputs

    def apply(op: Op, *inputs: Value) -> Value:
        return r.apply(op, *inputs, like=node)

    def bytes_of(value: Value) -> list[tuple[Value, int]]:
        if value.type.dtype != np.int16:
            return [(value, 1)]
        wide = apply(ops.Cast(_SUMS), value)
        low = apply(ops.Cast(Element(np.uint8, Quantization(1))), wide)
        whole = apply(ops.Cast(Element(np.float32)), apply(ops.Subtract(), wide, apply(ops.Cast(_SUMS), low)))
        high = apply(ops.Multiply(), whole, r.builder.constant(np.float32(1 / 256)))
        return [(low, 1), (apply(ops.Cast(Element(np.int8, Quantization(1))), high), 256)]

    if isinstance(op, Contraction):
        total_type = bias[0].type.dtype
        requantizer = op.requantizer(x.element, weights.element, total_type)
        summing: Op = dataclasses.replace(op, output=_SUMS, activation=Activation.NONE)
        no_bias = [r.builder.constant(np.zeros(weights.shape[0], np.int32))]
        parts = [(x, 1)] if total_type == np.int32 or _sums_fit(weights) else bytes_of(x)
    else:
        total_type, requantizer = np.dtype(np.int64), op.requantizer(x.element, weights.element)
        summing, no_bias, parts = ops.BatchMatMul(_SUMS), [], bytes_of(x)

    terms = [apply(ops.Reinterpret(Element(total_type)), value) for value in bias]
    for b, b_factor in bytes_of(weights):
        for a, a_factor in parts:
            term = apply(ops.Cast(Element(total_type)), apply(summing, a, b, *no_bias))
            factor = r.builder.constant(np.array(a_factor * b_factor, total_type))
            terms.append(term if factor.data == 1 else apply(ops.Multiply(), term, factor))
    return apply(RequantizeSums(requantizer), functools.reduce(functools.partial(apply, ops.Add()), terms))
