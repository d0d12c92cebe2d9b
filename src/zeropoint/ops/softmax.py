"""Softmax, in floating point and in gemmlowp's fixed point."""

import math

import numpy as np

from zeropoint.arithmetic import Element, Quantization
from zeropoint.arithmetic.fixed_point import (
    INT32_MAX,
    exp_of_negative,
    high_multiply,
    leading_zeros,
    reciprocal,
    shift_right_away,
    split_multiplier,
)
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.ir import Op, Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_float_or_quantized, expect_quantized


def probabilities(dtype: np.dtype) -> Element:
    """The quantization that spreads [0, 1) over all of an integer type."""
    return Element(dtype, Quantization(2.0 ** -(8 * dtype.itemsize), np.iinfo(dtype).min))


@define_op
class Softmax(Op):
    """y = exp(beta * x) / sum of exp(beta * x), along the last axis.

    A quantized output counts 256ths, or 65536ths in int16, from the bottom of its type. The row's sum has 19
    fraction bits. From 4096 up, where LiteRT's overflows, its top 31 bits are used; every 8-bit output is then
    the smallest, so a kernel for those may as well saturate the sum.
    """

    beta: float = 1.0
    output: Element | None = None
    """None stands for the input's element type."""

    def exponentials(self, x: Element) -> np.ndarray:
        """exp(-beta * scale * d) in Q0.31, for each distance d = 0..255 below the row's largest value."""
        multiplier, shift = split_multiplier(min(self.beta * x.scale * 2**26, INT32_MAX))
        if not (shift >= 0 and multiplier > 0):
            raise UnsupportedModel(f"beta * input scale is {self.beta * x.scale:.3g}, and must be at least 2^-27")
        distances = np.arange(256)
        near = distances <= math.floor(31 * 2.0 ** (26 - int(shift)))
        return np.where(near, exp_of_negative(high_multiply(-(distances * near) << shift, multiplier)), 0)

    def infer(self, x: TensorType) -> TensorType:
        output = self.output or x.element
        if x.element.is_quantized and output.dtype == np.int16:
            expect_quantized("input", x)
            expect_quantized("output", output, ["int16"])
        else:
            expect_float_or_quantized(x, output)
        if x.rank == 0 or not math.isfinite(self.beta):
            raise InvalidModel(f"a softmax needs an axis and a finite beta, not {x} and {self.beta}")
        if output.is_quantized:
            needed = probabilities(output.dtype)
            if output.zero_point != needed.zero_point or abs(output.scale / needed.scale - 1) > 0.001:
                raise InvalidModel(f"the output must be {needed}, not {output}")
            self.exponentials(x.element)
        return TensorType(output, x.shape)

    def reference(self, x: Tensor) -> np.ndarray:
        output, values = self.output or x.element, x.centered()
        if values.size == 0:
            return values.astype(output.dtype)
        if output.is_float:
            values = self.beta * values
            powers = np.exp(values - values.max(-1, keepdims=True))
            return (powers / powers.sum(-1, keepdims=True)).astype(output.dtype)
        powers = self.exponentials(x.element)[values.max(-1, keepdims=True) - values]
        total = shift_right_away(powers, 12).sum(-1, keepdims=True)
        excess = np.maximum(1 - leading_zeros(total), 0)
        inverse, headroom = reciprocal(total >> excess)
        bits = 43 - 8 * output.dtype.itemsize - headroom + excess
        return output.saturate(shift_right_away(high_multiply(inverse, powers), bits) + output.zero_point)
