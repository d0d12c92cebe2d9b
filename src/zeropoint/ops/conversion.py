"""Ops that change the element type."""

import numpy as np

from zeropoint.arithmetic import Element, Requantizer, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.errors import InvalidModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import (
    BYTES,
    FLOATS,
    INTEGERS,
    expect_dtype,
    expect_per_tensor,
    expect_quantized,
    expect_scales,
)
from zeropoint.ops.elementwise import Elementwise

_QUANTIZED = (*BYTES, "int16", "uint16", "int32")


@define_op
class Quantize(Elementwise):
    """y = saturate(round(x / scale) + zero_point), with a float32 division and ties away from zero."""

    output: Element

    def infer(self, x: TensorType) -> TensorType:
        expect_dtype("input", x, FLOATS)
        expect_scales("output", self.output, _QUANTIZED)
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        return self.output.quantize(x.data)


@define_op
class Dequantize(Elementwise):
    """y = scale * (x - zero_point), in float32."""

    def infer(self, x: TensorType) -> TensorType:
        expect_scales("input", x, _QUANTIZED)
        return TensorType(Element(np.float32), x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        return x.element.dequantize(x.data)


@define_op
class Requantize(Elementwise):
    """y = requantize(x - x_zero), from one quantized type to another."""

    output: Element
    rounding: Rounding = Rounding.DOUBLE
    multiplier: float | None = None
    """None stands for x_scale / y_scale. With a multiplier, the integers need no scales."""

    def requantizer(self, x: Element) -> Requantizer:
        real = x.scale / self.output.scale if self.multiplier is None else self.multiplier
        return Requantizer(Rescale.of(real, self.rounding), self.output)

    def infer(self, x: TensorType) -> TensorType:
        for role, element in [("input", x.element), ("output", self.output)]:
            (expect_scales if self.multiplier is None else expect_dtype)(role, element, _QUANTIZED)
            expect_per_tensor(role, element)
        if self.multiplier is not None and not self.multiplier >= 0:
            raise InvalidModel(f"the multiplier must be 0 or more, not {self.multiplier}")
        self.requantizer(x.element)
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        return self.requantizer(x.element)(x.centered())


@define_op
class RequantizeInFloat(Elementwise):
    """y = saturate(round(x * r - x_zero * r) + y_zero) for r = x_scale * (1 / y_scale). Each step is in float32."""

    output: Element

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        expect_quantized("output", self.output)
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        ratio = np.float32(x.element.scale) * (np.float32(1) / np.float32(self.output.scale))
        steps = round_away(x.data.astype(np.float32) * ratio - np.float32(x.element.zero_point) * ratio)
        return self.output.saturate(steps + self.output.zero_point)


@define_op
class Cast(Elementwise):
    """The stored value in another type, whatever the scales say.

    An integer wraps. A float drops its fraction and saturates, and NaN becomes the largest integer.
    Anything but 0 is true.
    """

    output: Element

    def infer(self, x: TensorType) -> TensorType:
        expect_per_tensor("input", x)
        expect_per_tensor("output", self.output)
        expect_dtype("output", self.output, ("bool", *INTEGERS, *FLOATS, "float64"))
        return TensorType(self.output, x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        if x.element.is_float and self.output.dtype.kind in "iu":
            return self.output.saturate(np.where(np.isnan(x.data), np.inf, x.data))
        return x.data.astype(self.output.dtype)
