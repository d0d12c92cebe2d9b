"""Activation functions that are more than one call of a library function."""

import math

import numpy as np

from zeropoint.arithmetic import Element, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import shift_right_away, split_multiplier
from zeropoint.arithmetic.inverse_sqrt import inverse_sqrt
from zeropoint.errors import InvalidModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_quantized
from zeropoint.ops.unary import HardSwish, Rsqrt, Tanh, UnaryFunction, erfc32

# A minimax fit of erf(x) / x as a ratio of polynomials in x^2, constant terms first. In float32 it is within 4e-7.
ERF_NUMERATOR = (1.1283791, 0.19040741, 0.05274885, 0.0037656587, 0.00028488392, 2.0500831e-06)
ERF_DENOMINATOR = (1.0, 0.5020769, 0.1141095, 0.0149693, 0.0011625461, 3.8091737e-05)
ERF_LIMIT = 3.92  # From here on, erf rounds to 1.

GELU_CUBIC = 0.044715
GELU_SLOPE = math.sqrt(2 / math.pi)


@define_op
class Erf(UnaryFunction):
    """y = erf(x), as a rational function in float32 that every back end evaluates alike."""

    def function(self, x: np.ndarray) -> np.ndarray:
        above, below = (np.polyval(np.array(p[::-1], np.float32), x * x) for p in (ERF_NUMERATOR, ERF_DENOMINATOR))
        return np.where(abs(x) >= np.float32(ERF_LIMIT), np.sign(x), np.clip(above * x / below, -1, 1))


@define_op
class Gelu(UnaryFunction):
    """y = x / 2 * (1 + erf(x / sqrt(2)))."""

    approximate: bool = False
    """Whether tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) stands in for the erf."""

    def function(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return x / 2 * (1 + Tanh().function(GELU_SLOPE * (x + GELU_CUBIC * x * x * x)))
        return x / 2 * (1 + Erf().function(x * math.sqrt(0.5)))

    def sampled(self, x: np.ndarray, output: Element) -> np.ndarray:
        """A table needs every bit, also far below zero, where 1 + erf cancels."""
        if self.approximate:
            return self.function(x)
        return x / 2 * erfc32(x * -math.sqrt(0.5))


def _short_multiplier(real: np.floating) -> tuple[int, int]:
    """real = multiplier * 2^(shift - 15)."""
    multiplier, shift = split_multiplier(real)
    return min(int(multiplier) + 2**15 >> 16, 2**15 - 1), int(shift)


@define_op
class FixedPointHardSwish(HardSwish):
    """The product of x and clamp(x + 3, 0, 6) / 6 in 16-bit fixed point, for quantized bytes."""

    def _multipliers(self, x: Element) -> list[tuple[int, int]]:
        """From x with 7 more bits to the output's steps, and to a scale on which 3 is 2^15."""
        fine = np.float32(x.scale) / 128
        with np.errstate(over="ignore"):
            ratios = [fine / np.float32(scale) for scale in ((self.output or x).scale, 3 / 2**15)]
        if not ratios[0] < 1:
            raise InvalidModel(f"the output's scale must be over 1/128 of the input's, which is {x.scale:.6g}")
        return [_short_multiplier(min(ratio, np.float32(2**30))) for ratio in ratios]

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        result = super().infer(x)
        self._multipliers(x.element)
        return result

    def compute(self, x: Tensor) -> np.ndarray:
        def shifted(values: np.ndarray, bits: int) -> np.ndarray:
            return np.clip(values << max(bits, 0), -(2**15), 2**15 - 1)

        output, fine = self.output or x.element, x.centered() << 7
        (multiplier, shift), (gate_multiplier, gate_shift) = self._multipliers(x.element)
        gate = shifted(fine, gate_shift - 1) * gate_multiplier + 2**14 >> 15
        gate = shifted(gate, 1) if gate_shift > 0 else shift_right_away(gate, -gate_shift)
        product = (gate + 2**15 >> 1) * (fine * multiplier + 2**14 >> 15)
        steps = shift_right_away(np.sign(product) * (np.abs(product) >> 15), -shift)
        return output.saturate(steps + output.zero_point)


@define_op
class FixedPointRsqrt(Rsqrt):
    """1 / sqrt(x - x_zero) with 20 fraction bits, which is then requantized. For quantized bytes."""

    rounding: Rounding = Rounding.DOUBLE

    def _rescale(self, x: Element) -> Rescale:
        return Rescale.of(2.0**-20 / (math.sqrt(x.scale) * (self.output or x).scale), self.rounding)

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        result = super().infer(x)
        self._rescale(x.element)
        return result

    def compute(self, x: Tensor) -> np.ndarray:
        output = self.output or x.element
        multiplier, shift = inverse_sqrt(x.centered())
        steps = self._rescale(x.element)(Rescale.fixed(multiplier, shift + 20, self.rounding)(1))
        return output.saturate(np.where(x.centered() == 0, output.limits[1], steps + output.zero_point))
