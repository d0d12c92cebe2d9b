"""Functions of one value, on floats or quantized bytes."""

from typing import ClassVar

import numpy as np

from zeropoint.arithmetic import Activation, Element
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import FLOATS, INDICES, expect_dtype, expect_float_or_quantized, expect_per_tensor
from zeropoint.ops.elementwise import Elementwise


def _via_float64(function: np.ufunc, x: np.ndarray) -> np.ndarray:
    """A float32 result rounded from float64, since NumPy's own float32 functions differ between CPUs."""
    return function(x.astype(np.float64)).astype(np.float32)


def exp32(x: np.ndarray) -> np.ndarray:
    return _via_float64(np.exp, x)


@define_op
class UnaryFunction(Elementwise):
    """A subclass gives `function` on float32. A quantized input is dequantized for it."""

    output: Element | None = None
    """None stands for the input's element type."""

    def function(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def to_steps(self, real: np.ndarray, scale: np.float32) -> np.ndarray:
        """A float32 result as a whole number of the output's steps."""
        return round_away(real * (np.float32(1) / scale))

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(expect_float_or_quantized(x, self.output), x.shape)

    def compute(self, x: Tensor) -> np.ndarray:
        output = self.output or x.element
        if output.is_float:
            return self.function(x.data.astype(np.float32)).astype(output.dtype)
        steps = self.to_steps(self.function(x.element.dequantize(x.data)), np.float32(output.scale))
        return output.saturate(steps + output.zero_point)


@define_op
class Logistic(UnaryFunction):
    """y = 1 / (1 + exp(-x))."""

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


@define_op
class Rsqrt(UnaryFunction):
    """y = 1 / sqrt(x). A quantized input of zero gives the largest output."""

    fault: ClassVar[str] = Sqrt.fault

    def undefined(self, *inputs: Tensor) -> np.ndarray | bool:
        return inputs[0].element.is_quantized and inputs[0].centered() < 0

    def function(self, x: np.ndarray) -> np.ndarray:
        return np.float32(1) / np.sqrt(x)


@define_op
class Tanh(UnaryFunction):
    """y = tanh(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.tanh, x)


@define_op
class Exp(UnaryFunction):
    """y = exp(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return exp32(x)


@define_op
class Log(UnaryFunction):
    """y = the natural logarithm of x."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.log, x)


@define_op
class Sin(UnaryFunction):
    """y = sin(x)."""

    def function(self, x: np.ndarray) -> np.ndarray:
        return _via_float64(np.sin, x)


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
        expect_dtype("input", x, FLOATS + INDICES)
        if x.quantization:
            raise UnsupportedModel("a quantized input is not supported")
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
