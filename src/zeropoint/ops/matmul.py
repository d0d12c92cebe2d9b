"""The product of two stacks of matrices, neither of which need be constant."""

from collections.abc import Sequence

import numpy as np

from zeropoint.arithmetic import Element, Requantizer, Rescale, Rounding
from zeropoint.arithmetic.fixed_point import wrap_int32
from zeropoint.errors import InvalidModel
from zeropoint.ir import Op, Tensor, TensorType, define_op
from zeropoint.ops.checks import (
    broadcast_shapes,
    expect_float_or_quantized,
    expect_positive,
    expect_quantized,
    expect_same_dtype,
)


@define_op
class BatchMatMul(Op):
    """y[..., m, n] = requantize(sum over k of (a[..., m, k] - a_zero) * (b[..., k, n] - b_zero)).

    The leading axes broadcast.
    """

    output: Element | None = None
    """None stands for the first input's element type. Plain int32 asks for the sums of quantized inputs."""
    rounding: Rounding = Rounding.DOUBLE

    def requantizer(self, a: Element, b: Element) -> Requantizer:
        output = self.output or a
        return Requantizer(Rescale.of_product(a.scale, b.scale, output.scale, self.rounding), output)

    def macs(self, inputs: Sequence[TensorType], output: TensorType) -> int:
        return output.size * inputs[0].shape[-1]

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2]:
            raise InvalidModel(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices")
        expect_positive("inner dimension", a.shape[-1:])
        gives_sums = not a.element.is_float and self.output == Element("int32")
        expect_float_or_quantized(a, None if gives_sums else self.output)
        if a.element.is_float:
            expect_same_dtype("second input", b, a)
        else:
            expect_quantized("second input", b)
            if not gives_sums:
                self.requantizer(a.element, b.element)
        stack = broadcast_shapes(*(x.with_shape(x.shape[:-2]) for x in (a, b)))
        return TensorType(self.output or a.element, (*stack, a.shape[-2], b.shape[-1]))

    def reference(self, a: Tensor, b: Tensor) -> np.ndarray:
        output = self.output or a.element
        sums = a.centered().astype(np.float64) @ b.centered().astype(np.float64)
        if output.is_quantized:
            return self.requantizer(a.element, b.element)(sums.astype(np.int64))
        return (sums if output.is_float else wrap_int32(sums)).astype(output.dtype)
