"""The matrix products of dynamic quantization, whose zero points are known only at run time."""

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Element
from zeropoint.errors import InvalidModel
from zeropoint.frontends.onnx.context import Context, rule
from zeropoint.frontends.onnx.operand import Operand
from zeropoint.frontends.onnx.quantization import SUMS, dequantized
from zeropoint.frontends.onnx.rules.conversions import quantize_dynamically
from zeropoint.frontends.onnx.rules.products import biased, column_axis, product
from zeropoint.ops.checks import BYTES, expect_dtype
from zeropoint.ops.terms import Term


@rule("MatMulInteger")
def multiply_integers(c: Context, a: Operand, b: Operand, a_zero: Operand | None, b_zero: Operand | None) -> Term:
    """A zero point that cannot be part of a type comes off afterwards, which is exact in integers:

    (a - p) @ (b - q) = a @ b - p * the column sums of b - (the row sums of a - depth * p) * q.
    """

    def typed(x: Operand, zero: Operand | None, axis: int | None) -> tuple[Operand, Term | None]:
        expect_dtype("input", x.stored.element, BYTES)
        if zero is None or (zero.is_constant and (zero.size == 1 or (zero.rank == 1 and axis is not None))):
            return dequantized(x, c.constant(1, np.float32), zero, axis), None
        if zero.dtype != x.dtype:
            raise InvalidModel(f"{x.dtype} values cannot have a {zero.dtype} zero point")
        return typed(x, None, None)[0], (zero.reshape() if zero.size == 1 else zero).values().cast(np.int32)

    def totals(x: Operand, axis: int) -> Term:
        """The sums of the stored values, less the zero points of their type, along an axis."""
        quantization = x.stored.element.quantization
        assert quantization is not None
        sums = x.laid().reinterpret(Element(x.stored.element.dtype)).cast(np.int32).apply(ops.Sum((axis,), True))
        zero_points = np.squeeze(quantization.zero_points)
        return sums - sums.constant(zero_points * x.shape[axis]) if zero_points.any() else sums

    if a.rank == 1 or b.rank == 1:
        rows, columns = a.reshape(1, a.size) if a.rank == 1 else a, b.reshape(b.size, 1) if b.rank == 1 else b
        y = multiply_integers(c, rows, columns, a_zero, b_zero)
        return y.reshape(*y.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:])
    (a, p), (b, q) = typed(a, a_zero, None), typed(b, b_zero, column_axis(b))
    y = product(a, b, SUMS)
    if p:
        p = p.reshape(*p.shape, 1) if len(p.shape) == 1 else p
        y = biased(y, p * (0 - totals(b, -2)))
    if q:
        y = biased(y, (p * a.shape[-1] - totals(a, -1) if p else 0 - totals(a, -1)) * q)
    return y


@rule("com.microsoft.MatMulIntegerToFloat")
def multiply_to_floats(
    c: Context,
    a: Operand,
    b: Operand,
    a_scale: Operand,
    b_scale: Operand,
    a_zero: Operand | None,
    b_zero: Operand | None,
    bias: Operand | None,
) -> Term:
    y = multiply_integers(c, a, b, a_zero, b_zero).cast(a_scale.dtype) * (a_scale.values() * b_scale.values())
    return biased(y, bias.values()) if bias else y


@rule("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    c: Context, x: Operand, b: Operand, b_scale: Operand, b_zero: Operand | None, bias: Operand | None
) -> Term:
    a, a_scale, a_zero = quantize_dynamically(c, x)
    return multiply_to_floats(c, a, b, a_scale, b_scale, a_zero, b_zero, bias)
