"""Functions of one value, on floats or quantized integers."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from zeropoint.arithmetic import Activation, Element
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.arithmetic.interpolation import interpolate, logistic16, sample, tanh16
from zeropoint.errors import InvalidModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import (
    expect_float_or_quantized,
    expect_per_tensor,
    expect_plain,
)
from zeropoint.ops.elementwise import Elementwise


def _via_float64(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """A float32 result rounded from float64, since NumPy's own float32 functions differ between CPUs."""
    return function(x.astype(np.float64)).astype(np.float32)


def exp32(x: np.ndarray) -> np.ndarray:
    return _via_float64(np.exp, x)


def erfc32(x: np.ndarray) -> np.ndarray:
    return _via_float64(np.vectorize(math.erfc, [np.float64]), x)


@define_op
class UnaryFunction(Elementwise):
    """A subclass gives `function` on float32. A quantized byte is dequantized for it."""

    output: Element | None = None
    """None stands for the input's element type."""

    def function(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def sampled(self, x: np.ndarray, output: Element) -> np.ndarray:
        """The function, as far as it differs for a quantized output."""
        return self.function(x)

    def to_steps(self, real: np.ndarray, scale: np.float32) -> np.ndarray:
        """A float32 result as a whole number of the output's steps."""
        return round_away(real * (np.float32(1) / scale))

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(expect_float_or_quantized(x, self.output, int16=True), x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        output = self.output or x.element
        if output.is_float:
            return self.function(x.data.astype(np.float32)).astype(output.dtype)
        return self.of_int16(x, output) if output.dtype == np.int16 else self.of_steps(x, output)

    def of_steps(self, x: Tensor, output: Element) -> np.ndarray:
        steps = self.to_steps(self.sampled(x.element.dequantize(x.data), output), np.float32(output.scale))
        return output.saturate(steps + output.zero_point)

    def of_int16(self, x: Tensor, output: Element) -> np.ndarray:
        """Interpolated between samples, unless the subclass has its own way."""
        scale, output_scale = np.float32(x.element.scale), np.float32(output.scale)
        samples = sample(lambda real: self.sampled(real, output), scale, x.element.zero_point, output_scale)
        return interpolate(samples, x.data)


@define_op
class Sigmoid(UnaryFunction):
    """An int16 output counts 32768ths."""

    def infer(self, x: TensorType) -> TensorType:
        result = super().infer(x)
        if x.dtype == np.int16 and (result.element.zero_point or abs(math.log2(result.element.scale) + 15) >= 1e-3):
            raise InvalidModel(f"the output must have scale 1/32768 and zero point 0, but is {result.element}")
        return result


@define_op
class Logistic(Sigmoid):
    """y = 1 / (1 + exp(-x))."""

    def of_int16(self, x: Tensor, output: Element) -> np.ndarray:
        return logistic16(x.centered(), x.element.scale)

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.float32(1) / (np.float32(1) + exp32(-x))


@define_op
class Sqrt(UnaryFunction):
    """y = sqrt(x). A quantized result is rounded down."""

    fault: ClassVar[str] = "square root of a negative quantized value"

    def undefined(self, *inputs: Tensor) -> np.ndarray | bool:
        return inputs[0].element.is_quantized and inputs[0].centered() < 0

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(x)

    def to_steps(self, real: np.ndarray, scale: np.float32) -> np.ndarray:
        return np.trunc(real / scale)

    def of_int16(self, x: Tensor, output: Element) -> np.ndarray:
        return self.of_steps(x, output)


@define_op
class Rsqrt(UnaryFunction):
    """y = 1 / sqrt(x). A quantized input of zero gives the largest output."""

    fault: ClassVar[str] = Sqrt.fault

    def undefined(self, *inputs: Tensor) -> np.ndarray | bool:
        return inputs[0].element.is_quantized and inputs[0].centered() < 0

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.float32(1) / np.sqrt(x)

    def sampled(self, x: np.ndarray, output: Element) -> np.ndarray:
        return np.where(x > 0, self.function(x), output.dequantize(np.array(output.limits[1])))


@define_op
class Tanh(Sigmoid):
    """y = tanh(x)."""

    def of_int16(self, x: Tensor, output: Element) -> np.ndarray:
        return tanh16(x.centered(), x.element.scale)

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.tanh, x)


@define_op
class Exp(UnaryFunction):
    """y = exp(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return exp32(x)


@define_op
class Log(UnaryFunction):
    """y = the natural logarithm of x. A quantized input of zero or less gives the smallest output."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.log, x)

    def sampled(self, x: np.ndarray, output: Element) -> np.ndarray:
        return np.where(x > 0, self.function(x), output.dequantize(np.array(output.limits[0])))


@define_op
class Sin(UnaryFunction):
    """y = sin(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.sin, x)


@define_op
class Cos(UnaryFunction):
    """y = cos(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.cos, x)


@define_op
class Ceil(UnaryFunction):
    """y = the smallest whole number that is not below x."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.ceil(x)


@define_op
class Round(UnaryFunction):
    """y = the nearest whole number. Ties go to the even one."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.rint(x)


@define_op
class Floor(UnaryFunction):
    """y = the largest whole number that is not above x."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.floor(x)


@define_op
class Elu(UnaryFunction):
    """y = alpha * (exp(x) - 1) where x < 0, and x elsewhere."""

    alpha: float = 1.0

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, np.float32(self.alpha) * _via_float64(np.expm1, x), x)


@define_op
class HardSwish(UnaryFunction):
    """y = x * clamp(x + 3, 0, 6) / 6."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x + np.float32(3), 0, 6) / np.float32(6)


@define_op
class Abs(Elementwise):
    """y = |x|, for floats and plain integers. The most negative integer wraps to itself."""

    def infer(self, x: TensorType) -> TensorType:
        expect_plain(x)
        return x

    def compute(self, x: Tensor) -> np.ndarray:
        return np.abs(x.data)


@define_op
class Clamp(Elementwise):
    """y = min(max(x, low), high), on stored values. A NaN stays."""

    low: float
    high: float

    def infer(self, x: TensorType) -> TensorType:
        expect_per_tensor("input", x)
        least, most = Activation.NONE.bounds(x.element)
        whole = x.element.is_float or self.low % 1 == self.high % 1 == 0
        if not (least <= self.low <= self.high <= most and whole):
            raise InvalidModel(f"{self.low} to {self.high} is not a range of {x.dtype}")
        return x

    def compute(self, x: Tensor) -> np.ndarray:
        return np.clip(x.data, x.data.dtype.type(self.low), x.data.dtype.type(self.high))
