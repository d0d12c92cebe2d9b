"""Functions of quantized bytes that a runtime computes in fixed point, and not by way of floats."""

import math

import numpy as np

from zeropoint.arithmetic import Element, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import (
    high_multiply,
    shift_left_saturating,
    shift_right_away,
    shorten_multiplier,
    split_multiplier,
)
from zeropoint.arithmetic.inverse_sqrt import inverse_sqrt
from zeropoint.arithmetic.sigmoids import logistic, tanh
from zeropoint.errors import InvalidModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_quantized
from zeropoint.ops.elementwise import Elementwise
from zeropoint.ops.unary import HardSwish, Rsqrt


@define_op
class FixedPointSigmoid(Elementwise):
    """An int8 input moves to Q4.27, and a subclass gives `stored` for it. Beyond that range the result saturates.

    The stored values span all of int8, whatever the output's scale says.
    """

    output: Element

    def stored(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _rescale(self, x: Element) -> Rescale:
        return Rescale.of(x.scale * 2**27, Rounding.DOUBLE)

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x, ["int8"])
        expect_quantized("output", self.output, ["int8"])
        self._rescale(x.element)
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        rescale, values = self._rescale(x.element), x.centered()
        radius = math.floor(15 * 2.0 ** (27 - int(rescale.shift)))
        inside = self.stored(rescale(np.where(np.abs(values) < radius, values, 0)))
        return self.output.saturate(np.select([values <= -radius, values >= radius], [-128, 127], inside))


@define_op
class FixedPointLogistic(FixedPointSigmoid):
    """y = 256 / (1 + exp(-x)) - 128."""

    def stored(self, x: np.ndarray) -> np.ndarray:
        return shift_right_away(logistic(x, integer_bits=4), 23) - 128


@define_op
class FixedPointTanh(FixedPointSigmoid):
    """y = 128 * tanh(x)."""

    def stored(self, x: np.ndarray) -> np.ndarray:
        return shift_right_away(tanh(x, integer_bits=4), 24)


@define_op
class FixedPointHardSwish(HardSwish):
    """The product of x and clamp(x + 3, 0, 6) / 6 in 16-bit fixed point, for quantized bytes."""

    def _multipliers(self, x: Element) -> list[tuple[int, int]]:
        """From x with 7 more bits to the output's steps, and to a scale on which 3 is 2^15: Q0.15, and a shift."""
        fine = np.float32(x.scale) / 128
        with np.errstate(over="ignore"):
            ratios = [fine / np.float32(scale) for scale in ((self.output or x).scale, 3 / 2**15)]
        if not ratios[0] < 1:
            raise InvalidModel(f"the output's scale must be over 1/128 of the input's, which is {x.scale:.6g}")
        parts = (split_multiplier(min(ratio, np.float32(2**30))) for ratio in ratios)
        return [(int(shorten_multiplier(multiplier)), int(shift)) for multiplier, shift in parts]

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        result = super().infer(x)
        self._multipliers(x.element)
        return result

    def compute(self, x: Tensor) -> np.ndarray:
        output, fine = self.output or x.element, x.centered() << 7
        (multiplier, shift), (gate_multiplier, gate_shift) = self._multipliers(x.element)
        gate = high_multiply(shift_left_saturating(fine, max(gate_shift - 1, 0), 16), gate_multiplier, 16)
        gate = shift_left_saturating(gate, 1, 16) if gate_shift > 0 else shift_right_away(gate, -gate_shift)
        product = ((gate + 2**15) >> 1) * high_multiply(fine, multiplier, 16)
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
