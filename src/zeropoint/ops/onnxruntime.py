"""What onnxruntime's x86-64 kernels compute for its QLinear operators.

Their float32 steps decide an integer result, so they are defined down to the order of those steps.
"""

import math

import numpy as np

from zeropoint.arithmetic import Element
from zeropoint.arithmetic.fused import fused_multiply_add
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.ir import Op, Tensor, TensorType, define_op
from zeropoint.ops.binary import Add
from zeropoint.ops.checks import expect_dtype, expect_quantized
from zeropoint.ops.elementwise import Elementwise
from zeropoint.ops.pooling import Pool2D


@define_op
class AddInFloat(Add):
    """y = round(a * r + (b * s + (y_zero - (a_zero * r + b_zero * s)))) on bytes, with ties to even.

    r and s are each input's scale over the output's. Every `p * q + t` is fused.
    """

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        expect_quantized("first input", a)
        return super().infer(a, b)

    def quantized(self, a: Tensor, b: Tensor, output: Element) -> np.ndarray:
        r, s = (np.float32(x.element.scale) / np.float32(output.scale) for x in (a, b))
        offset = np.float32(output.zero_point) - fused_multiply_add(a.element.zero_point, r, b.element.zero_point * s)
        total = fused_multiply_add(a.data, r, fused_multiply_add(b.data, s, offset))
        return self.activation.clamp(output.saturate(np.rint(total)), output)


_LOGISTIC_NUMERATOR = (
    4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05, 8.51377133304701e-03, 2.48287947061529e-01,
)  # fmt: skip
_LOGISTIC_DENOMINATOR = (
    6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06, 1.70198817374094e-03, 1.16817656904453e-01,
    9.93151921023180e-01,
)  # fmt: skip


@define_op
class RationalLogistic(Elementwise):
    """y = 1/2 + x P(x^2) / Q(x^2) for x clamped to +-18: Eigen's fit to the logistic function, with fused steps.

    It has no kernel, since it only ever fills a table of bytes.
    """

    def infer(self, x: TensorType) -> TensorType:
        expect_dtype("input", x, ["float32"])
        return x

    def compute(self, x: Tensor) -> np.ndarray:
        clamped = np.clip(x.data, -18, 18)

        def polynomial(coefficients: tuple[float, ...]) -> np.ndarray:
            total = np.zeros_like(clamped)
            for coefficient in coefficients:
                total = fused_multiply_add(total, clamped * clamped, coefficient)
            return total

        ratio = polynomial(_LOGISTIC_NUMERATOR) * clamped / polynomial(_LOGISTIC_DENOMINATOR)
        return np.clip(ratio + np.float32(0.5), 0, 1)


@define_op
class SoftmaxInFloat(Op):
    """y = saturate(round(e * floor(1 / y_scale) / the sum of e) + y_zero) along the last axis, with ties to even.

    e is a float32 from `exponentials`, and the sum runs from left to right.
    """

    output: Element

    @property
    def steps(self) -> np.float32:
        """The output's steps in a probability of 1."""
        return np.floor(np.float32(1) / np.float32(self.output.scale))

    def exponentials(self, x: Element, count: int) -> np.ndarray:
        """For each distance 0..255 below the row's largest value, as large as a sum of `count` of them allows."""
        headroom = max(float(np.float32(math.log(np.finfo(np.float32).max / np.float32(count)))) - 5, 0) / x.scale
        return np.exp((headroom - np.arange(256)) * x.scale).astype(np.float32)

    def infer(self, x: TensorType) -> TensorType:
        expect_quantized("input", x)
        expect_quantized("output", self.output)
        if x.rank == 0:
            raise InvalidModel("a softmax needs an axis, but the input is a scalar")
        if self.output.scale < np.finfo(np.float32).tiny:  # `steps` would overflow.
            raise UnsupportedModel(f"the output scale {self.output.scale:.6g} is too small")
        return TensorType(self.output, x.shape)

    def reference(self, x: Tensor) -> np.ndarray:
        values = x.centered()
        if values.size == 0:
            return values.astype(self.output.dtype)
        powers = self.exponentials(x.element, x.shape[-1])[values.max(-1, keepdims=True) - values]
        total = powers.cumsum(-1)[..., -1:]  # Unlike `sum`, it keeps the order.
        return self.output.saturate(np.rint(powers * self.steps / total) + self.output.zero_point)


@define_op
class SumPool2D(Pool2D):
    """y = the float32 sum of the window, row by row from left to right."""

    def infer(self, x: TensorType) -> TensorType:
        expect_dtype("input", x, ["float32"])
        return super().infer(x)

    def reference(self, x: Tensor) -> np.ndarray:
        total = sum((tap for _, tap in self.window.taps(x.data, fill=0)), np.zeros((), np.float32))
        return self.activation.clamp(total, x.element)
