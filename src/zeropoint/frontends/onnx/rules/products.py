"""Matrix products: of floats, of integers, and of floats that stand for integers."""

import math

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Element, Rounding
from zeropoint.errors import InvalidModel
from zeropoint.frontends.onnx.context import Context, operator_form, rule
from zeropoint.frontends.onnx.operand import Operand, reinterpreted
from zeropoint.frontends.onnx.quantization import (
    SUMS,
    dequantized,
    in_steps,
    is_bytes,
    is_integer_bias,
    output_element,
    product_scales,
)
from zeropoint.frontends.onnx.rules.conversions import quantize_dynamically
from zeropoint.ops.checks import BYTES, expect_dtype, expect_rank
from zeropoint.ops.terms import Term


def _with_zeros(x: Operand, axis: int) -> Operand:
    return x.like(x.laid().apply(ops.Pad(tuple((0, int(other == axis)) for other in range(x.rank)))))


def _product(a: Operand, b: Operand, output: Element | None = None, bias: Term | None = None) -> Term:
    """NumPy's `matmul` of the stored values. Only a matrix `b` can have a scale and a bias for each column."""
    if not (a.rank and b.rank) or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise InvalidModel(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied as matrices")
    depth = a.shape[-1]
    if b.rank == 1:
        return _product(a, b.reshape(depth, 1), output).reshape(*a.shape[:-1])
    if not depth:  # The ops need something to sum.
        return _product(_with_zeros(a, a.rank - 1), _with_zeros(b, b.rank - 2), output, bias)
    if b.rank == 2 and (b.is_constant or bias or b.scale_axis is not None):
        rows = a.laid().reshape(math.prod(a.shape[:-1]), depth)
        bias = bias or rows.constant(np.zeros(b.shape[1]), np.int32 if output else None)
        y = rows.apply(ops.FullyConnected(output, rounding=Rounding.FLOAT32), b.laid((1, 0)), bias)
        return y.reshape(*a.shape[:-1], b.shape[1])
    y = (a.laid() if a.rank > 1 else a.laid().reshape(1, depth)).apply(
        ops.BatchMatMul(output, Rounding.FLOAT32), b.laid()
    )
    return y if a.rank > 1 else y.reshape(*y.shape[:-2], y.shape[-1])


def _are_bytes(a: Operand, b: Operand) -> bool:
    return is_bytes(a) and is_bytes(b, 1 if b.rank == 2 else None)


def _column_axis(b: Operand) -> int | None:
    return 1 if b.rank == 2 else None


@rule("MatMul")
def matmul(c: Context, a: Operand, b: Operand) -> Term:
    if not _are_bytes(a, b):
        return _product(a.plain(), b.plain())
    sums = _product(a, b, SUMS).cast(np.float32)
    return sums * sums.constant(product_scales(a, b).squeeze())


@operator_form("MatMul")
def _quantized_matmul(c: Context, output: Element, a: Operand, b: Operand) -> Operand | None:
    return Operand.of(_product(a, b, output)) if _are_bytes(a, b) else None


@rule("QLinearMatMul")
def _qlinear_matmul(
    c: Context,
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    y_scale: Operand,
    y_zero: Operand,
) -> Term:
    a, b = dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero, _column_axis(b))
    return _product(a, b, output_element(y_scale, y_zero, a.dtype))


def _swapped(x: Operand) -> Operand:
    return x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2) if x.rank > 1 else x


@rule("com.microsoft.FusedMatMul")
def _fused_matmul(
    c: Context,
    a: Operand,
    b: Operand,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Term:
    def arranged(x: Operand, swap: int, rotate: int) -> Operand:
        x = x.transpose(*range(1, x.rank - 1), 0, x.rank - 1) if rotate and x.rank > 2 else x
        return _swapped(x) if swap else x

    y = matmul(c, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


def _matrices(a: Operand, b: Operand, transA: int, transB: int) -> tuple[Operand, Operand]:
    expect_rank("second input", b.stored.value.type, 2)
    return _swapped(a) if transA else a, _swapped(b) if transB else b


def _row_of(bias: Operand, columns: int) -> Term | None:
    """The stored values of a bias that is the same for every row."""
    if bias.shape not in ((columns,), (1, columns)):
        return None
    return reinterpreted(bias.stored, Element(bias.stored.element.dtype)).reshape(columns)


def _biased(y: Term, bias: Term) -> Term:
    if (result := y + bias).shape != y.shape:
        raise InvalidModel(f"a bias of shape {list(bias.shape)} does not fit a result of shape {list(y.shape)}")
    return result


@rule("Gemm")
def _gemm(
    c: Context,
    a: Operand,
    b: Operand,
    bias: Operand | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    a, b = _matrices(a, b, transA, transB)
    if bias and alpha == beta == 1 and not _are_bytes(a, b) and (row := _row_of(bias.plain(), b.shape[1])):
        return _product(a.plain(), b.plain(), bias=row)
    y = matmul(c, a, b)
    y = y if alpha == 1 else y * alpha
    return _biased(y, bias.values() if beta == 1 else bias.values() * beta) if bias and beta else y


def _integer_gemm(a: Operand, b: Operand, bias: Operand | None, alpha: float, output: Element | None) -> Term:
    """(a @ b + bias) * (alpha * a_scale * b_scale / y_scale), where the bias is int32."""
    row = bias and _row_of(bias, b.shape[1])
    if output and alpha == 1 and (row or not bias):
        return _product(a, b, output, row)
    sums = _product(a, b, SUMS, row)
    if bias and not row:
        sums = _biased(sums, reinterpreted(bias.laid(), SUMS))
    scales = product_scales(a, b, alpha) / np.float32(output.scale if output else 1)
    y = sums.cast(np.float32) * sums.constant(scales, np.float32)
    return in_steps(y, output, zero_point=output.zero_point) if output else y


@operator_form("Gemm")
def _quantized_gemm(
    c: Context,
    output: Element,
    a: Operand,
    b: Operand,
    bias: Operand | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Operand | None:
    """QGemm scales its bias by alpha too, and has no beta, so with either it is not the same operator."""
    a, b = _matrices(a, b, transA, transB)
    if not (_are_bytes(a, b) and is_integer_bias(bias, a, b)) or (bias and not alpha == beta == 1):
        return None
    return Operand.of(_integer_gemm(a, b, bias, alpha, output))


@rule("com.microsoft.QGemm")
def _qgemm(
    c: Context,
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    bias: Operand | None,
    y_scale: Operand | None,
    y_zero: Operand | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    if (y_scale is None) != (y_zero is None):
        raise InvalidModel("the output needs both a scale and a zero point, or neither")
    a, b = _matrices(a, b, transA, transB)
    output = y_scale and output_element(y_scale, y_zero, a.dtype)
    return _integer_gemm(dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero, 1), bias, alpha, output)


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
        sums = reinterpreted(x.laid(), Element(x.stored.element.dtype)).cast(np.int32).apply(ops.Sum((axis,), True))
        return (
            sums - sums.constant(np.squeeze(quantization.zero_points) * depth)
            if any(quantization.zero_points)
            else sums
        )

    if a.rank == 1 or b.rank == 1:
        y = multiply_integers(
            c,
            *(x.reshape(*shape) if x.rank == 1 else x for x, shape in ((a, (1, a.size)), (b, (b.size, 1)))),
            a_zero,
            b_zero,
        )
        return y.reshape(*y.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:])
    (a, p), (b, q) = typed(a, a_zero, None), typed(b, b_zero, _column_axis(b))
    y = _product(a, b, SUMS)
    depth = a.shape[-1]
    if p:
        p = p.reshape(*p.shape, 1) if len(p.shape) == 1 else p
        y = _biased(y, p * (0 - totals(b, -2)))
    if q:
        y = _biased(y, (p * depth - totals(a, -1) if p else 0 - totals(a, -1)) * q)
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
    return _biased(y, bias.values()) if bias else y


@rule("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    c: Context, x: Operand, b: Operand, b_scale: Operand, b_zero: Operand | None, bias: Operand | None
) -> Term:
    a, a_scale, a_zero = quantize_dynamically(c, x)
    return multiply_to_floats(c, a, b, a_scale, b_scale, a_zero, b_zero, bias)
