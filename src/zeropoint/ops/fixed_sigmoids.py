"""The logistic function and tanh of int8 values, in gemmlowp's 32-bit fixed point."""

import math

import numpy as np

from zeropoint.arithmetic import Element, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import INT32_MAX, exp_of_negative, one_over_one_plus, shift_right_away
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_quantized
from zeropoint.ops.elementwise import Elementwise


@define_op
class FixedSigmoid(Elementwise):
    """The input moves to Q4.27, and a subclass gives `stored` for it. Beyond that range the result saturates.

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
class FixedLogistic(FixedSigmoid):
    """y = 256 / (1 + exp(-x)) - 128."""

    def stored(self, x: np.ndarray) -> np.ndarray:
        positive = one_over_one_plus(exp_of_negative(-np.abs(x), 4))
        return shift_right_away(np.select([x > 0, x < 0], [positive, INT32_MAX - positive], 2**30), 23) - 128


@define_op
class FixedTanh(FixedSigmoid):
    """y = 128 * tanh(x). tanh(x) is 2 / (1 + exp(-2x)) - 1, and one more integer bit doubles x."""

    def stored(self, x: np.ndarray) -> np.ndarray:
        return np.sign(x) * shift_right_away(one_over_one_plus(exp_of_negative(-np.abs(x), 5)) - 2**30, 23)
