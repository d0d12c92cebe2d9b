"""Softmax, in floating point and in gemmlowp's fixed point."""

import math

import numpy as np

from zeropoint.arithmetic import Element, Quantization, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import (
    INT16_MAX,
    INT16_MIN,
    INT32_MAX,
    exp_of_negative,
    high_multiply,
    leading_zeros,
    reciprocal,
    shift_right_away,
    shift_right_up,
    split_multiplier,
)
from zeropoint.arithmetic.interpolation import interpolate, sample
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.ir import Op, Tensor, TensorType, define_op
from zeropoint.ops.checks import ACTIVATIONS, expect_float_or_quantized, expect_quantized


def probabilities(dtype: np.dtype) -> Element:
    """The quantization that spreads [0, 1) over all of an integer type."""
    return Element(dtype, Quantization(2.0 ** -(8 * dtype.itemsize), np.iinfo(dtype).min))


INT16_PROBABILITIES = Element(np.int16, Quantization(2.0**-15))


def reciprocal_samples() -> np.ndarray:
    """1 / (1 + x) in Q0.15, for x from 0 to 1."""
    return sample(lambda x: 1 / (1 + x), np.float64(1 / 65535), INT16_MIN, np.float64(2 / 65535))


def _int16_shares(powers: np.ndarray) -> np.ndarray:
    """Each value over the sum of its row, which is first shifted to lie between 1 and 2."""
    total = powers.sum(-1, keepdims=True)
    zeros = leading_zeros(total)
    fraction = shift_right_up(total << (zeros - 1), 14) - 3 * 2**15
    inverse = interpolate(reciprocal_samples(), np.minimum(fraction, INT16_MAX))
    return np.minimum(shift_right_away(powers * inverse, 31 - zeros), INT16_MAX).astype(np.int16)


@define_op
class Softmax(Op):
    """y = exp(beta * x) / sum of exp(beta * x), along the last axis.

    A quantized output counts 256ths, or 65536ths in int16, from the bottom of its type. The row's sum has 19
    fraction bits. From 4096 up, where LiteRT's overflows, its top 31 bits are used; every 8-bit output is then
    the smallest, so a kernel for those may as well saturate the sum.

    An int16 input is another method: exp and 1 / sum are interpolated, and the output counts 32768ths from 0.
    """

    beta: float = 1.0
    output: Element | None = None
    """None stands for the input's element type."""

    def exponents(self, x: Element) -> np.ndarray:
        """-beta * scale * d in Q5.26, for the distances d = 0, 1, ... below the row's largest value that count."""
        multiplier, shift = split_multiplier(min(self.beta * x.scale * 2**26, INT32_MAX))
        if not (shift >= 0 and multiplier > 0):
            raise UnsupportedModel(f"beta * input scale is {self.beta * x.scale:.3g}, and must be at least 2^-27")
        farthest = min(math.floor(31 * 2.0 ** (26 - int(shift))), 255)
        return high_multiply(-np.arange(farthest + 1) << shift, multiplier)

    def exponentials(self, x: Element) -> np.ndarray:
        """Their exponentials in Q0.31, and zeros for the other distances up to 255."""
        exponents = self.exponents(x)
        return np.pad(exp_of_negative(exponents), (0, 256 - exponents.size))

    def int16_exponentials(self, x: Element) -> np.ndarray:
        """The same in Q0.15, for each distance that an int16 can have. Below exp(-10) they fall no further."""
        real = x.scale * self.beta / (10 / 65535)
        if not 0 <= real < 2**15:
            raise UnsupportedModel(f"beta * input scale is {self.beta * x.scale:.3g}, and must be from 0 to 5")
        scaled = Rescale.of(real, Rounding.DOUBLE)(-np.arange(2**16))
        samples = sample(np.exp, np.float64(10 / 65535), INT16_MAX, np.float64(2 / 65535))
        return interpolate(samples, np.maximum(scaled + INT16_MAX, INT16_MIN))

    def infer(self, x: TensorType) -> TensorType:
        output = self.output or x.element
        if x.element.is_quantized and output.dtype == np.int16:
            expect_quantized("input", x, ACTIVATIONS)
            expect_quantized("output", output, ["int16"])
        else:
            expect_float_or_quantized(x, output)
        if x.rank == 0 or not math.isfinite(self.beta):
            raise InvalidModel(f"a softmax needs an axis and a finite beta, not {x} and {self.beta}")
        if output.is_quantized:
            is_int16 = x.dtype == np.int16
            needed = INT16_PROBABILITIES if is_int16 else probabilities(output.dtype)
            if output.zero_point != needed.zero_point or abs(output.scale / needed.scale - 1) > 0.001:
                raise InvalidModel(f"the output must be {needed}, not {output}")
            if is_int16 and x.shape[-1] > 2**16:
                raise UnsupportedModel(f"a row of {x.shape[-1]:,} int16 values would overflow its 32-bit sum")
            (self.int16_exponentials if is_int16 else self.exponentials)(x.element)
        return TensorType(output, x.shape)

    def reference(self, x: Tensor) -> np.ndarray:
        output, values = self.output or x.element, x.centered()
        if values.size == 0:
            return values.astype(output.dtype)
        if output.is_float:
            values = self.beta * values
            powers = np.exp(values - values.max(-1, keepdims=True))
            return (powers / powers.sum(-1, keepdims=True)).astype(output.dtype)
        distances = values.max(-1, keepdims=True) - values
        if x.data.dtype == np.int16:
            return _int16_shares(self.int16_exponentials(x.element)[distances].astype(np.int64))
        powers = self.exponentials(x.element)[distances]
        total = shift_right_away(powers, 12).sum(-1, keepdims=True)
        excess = np.maximum(1 - leading_zeros(total), 0)
        inverse, headroom = reciprocal(total >> excess)
        bits = 43 - 8 * output.dtype.itemsize - headroom + excess
        return output.saturate(shift_right_away(high_multiply(inverse, powers), bits) + output.zero_point)
