"""Functions of one value, on floats or quantized bytes."""

from typing import ClassVar

import numpy as np

from zeropoint.arithmetic import Element
from zeropoint.arithmetic.fixed_point import round_away
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import expect_float_or_quantized
from zeropoint.ops.elementwise import Elementwise


def exp32(x: np.ndarray) -> np.ndarray:
    """The float32 exponential, rounded from float64, since NumPy's own float32 one differs between CPUs."""
    return np.exp(x.astype(np.float64)).astype(np.float32)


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
