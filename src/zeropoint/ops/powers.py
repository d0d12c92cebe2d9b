"""Elementwise ops that raise a tensor to a power."""

import numpy as np

from zeropoint.arithmetic import Element, Rescale, Rounding
from zeropoint.arithmetic.inverse_sqrt import inverse_sqrt
from zeropoint.ir import Tensor, TensorType, define_op
from zeropoint.ops.checks import FLOATS, broadcast_shapes, expect_dtype, expect_same_dtype
from zeropoint.ops.elementwise import Elementwise


@define_op
class Power(Elementwise):
    """y = base ** exponent on floats, with the special cases of C's `pow`."""

    def infer(self, base: TensorType, exponent: TensorType) -> TensorType:
        expect_dtype("base", base, FLOATS)
        expect_same_dtype("exponent", exponent, base)
        return base.with_shape(broadcast_shapes(base, exponent))

    def compute(self, base: Tensor, exponent: Tensor) -> np.ndarray:
        return np.power(base.centered(), exponent.centered()).astype(base.data.dtype)


@define_op
class DivideBySqrt(Elementwise):
    """y = x / sqrt(max(square, 1)) on stored int32 values: the multiplier of `inverse_sqrt`, with double rounding."""

    def infer(self, x: TensorType, square: TensorType) -> TensorType:
        expect_dtype("input", x, ["int32"])
        expect_same_dtype("square", square, x)
        return TensorType(Element(np.int32), broadcast_shapes(x, square))

    def compute(self, x: Tensor, square: Tensor) -> np.ndarray:
        return Rescale.fixed(*inverse_sqrt(square.data), Rounding.DOUBLE)(x.data).astype(np.int32)
