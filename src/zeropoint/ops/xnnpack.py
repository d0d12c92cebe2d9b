"""The cheaper forms of 8-bit ops that XNNPACK and LiteRT's optimized kernels compute in place of the reference ones."""

import math
from dataclasses import field
from typing import ClassVar

import numpy as np

from zeropoint.arithmetic import Element, Requantizer, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.errors import UnsupportedModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.binary import Add, Subtract
from zeropoint.ops.checks import expect_quantized
from zeropoint.ops.elementwise import Elementwise
from zeropoint.ops.resize import Neighbours, ResizeBilinear
from zeropoint.ops.softmax import Softmax
from zeropoint.ops.unary import UnaryFunction, exp32


@define_op
class AddRoundedOnce(Add):
    """y = (m_a * a + m_b * b) / 2^shift, rounded once with ties up. The larger multiplier has 21 bits."""

    def scaling(self, a: Element, b: Element, output: Element) -> tuple[int, list[Rescale], Requantizer]:
        expect_quantized("output", output)
        ratios = np.array([a.scale, b.scale], np.float32) / np.float32(output.scale)
        shift = 21 - math.frexp(ratios.max())[1]
        inputs = [Rescale.of(np.rint(ratio * 2.0**shift), Rounding.FLOAT64) for ratio in ratios]
        return 0, inputs, Requantizer(Rescale.of(2.0**-shift, Rounding.SINGLE), output, self.activation)


@define_op
class SubtractRoundedOnce(AddRoundedOnce, Subtract):
    """y = a - b, with the scaling of `AddRoundedOnce`."""


@define_op
class RequantizeIn256ths(Elementwise):
    """y = x, times `slope` where it is negative. Both multipliers are whole 256ths, and ties go up."""

    output: Element
    slope: float = 1.0

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        expect_quantized("output", self.output)
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        ratio = np.float32(x.element.scale) / np.float32(self.output.scale)
        multiplier = np.rint(256 * np.where(x.centered() < 0, ratio * np.float32(self.slope), ratio))
        return self.output.saturate(np.floor(x.centered() * multiplier / 256 + 0.5) + self.output.zero_point)


@define_op
class ResizeBilinear11Bit(ResizeBilinear):
    """Positions are float32, weights have 11 fraction bits, and ties go up."""

    fixed_point: bool = field(default=True, init=False)

    weight_bits: ClassVar[int] = 11
    ties_go_up: ClassVar[bool] = True

    def neighbours(self, inputs: int, outputs: int) -> Neighbours:
        numerator, denominator = self._ratio(inputs, outputs)
        step, one = np.float32(numerator) / np.float32(denominator), 2**self.weight_bits
        position = np.arange(outputs, dtype=np.float32) * step + (step / 2 - 0.5 if self.half_pixel_centers else 0)
        fraction, first = np.modf(np.clip(position, 0, inputs - 1))
        indices, weight = np.minimum([first, first + 1], inputs - 1), np.rint(fraction * one)
        return Neighbours(indices.astype(np.int64), np.stack([one - weight, weight]).astype(np.int64))

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        return super().infer(x)


@define_op
class LogisticInFloat64(UnaryFunction):
    """y = 1 / (1 + exp(-x)), in float64 and then rounded to float32. It has no kernel, but fills tables of bytes."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return (1 / (1 + np.exp(-x.astype(np.float64)))).astype(np.float32)


@define_op
class SoftmaxByReciprocal(Softmax):
    """The softmax of bytes in float32: y = round(power * (1 / (sum * y_scale))), with the powers added in order."""

    def exponentials(self, x: Element) -> np.ndarray:
        """exp(-beta * scale * d) in float32, for each distance d = 0..255 below the row's largest value."""
        if self.beta < 0:
            raise UnsupportedModel(f"beta is {self.beta:.3g}, and must not be negative")
        with np.errstate(over="ignore"):
            step = np.nan_to_num(np.float32(x.scale) * np.float32(self.beta))
            return exp32(-step * np.arange(256, dtype=np.float32))

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        return super().infer(x)

    def reference(self, x: Tensor) -> np.ndarray:
        output, values = self.output or x.element, x.centered()
        if values.size == 0:
            return values.astype(output.dtype)
        powers = self.exponentials(x.element)[values.max(-1, keepdims=True) - values]
        steps = powers * (1 / (powers.cumsum(-1)[..., -1:] * np.float32(output.scale)))
        # For uint8, LiteRT rounds by a float32 sum, which also lifts the float just below 1/2.
        whole = np.trunc(steps + np.float32(0.5)) if output.dtype == np.uint8 else round_away(steps)
        return output.saturate(whole + output.zero_point)
