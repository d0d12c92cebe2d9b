"""Translation of the elementwise operators and the reductions."""

import math

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Element, Quantization, Rounding
from zeropoint.errors import InvalidModel
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value
from zeropoint.ops.checks import INDICES
from zeropoint.ops.softmax import probabilities

_BINARY = {"ADD": ops.Add, "SUB": ops.Subtract, "MUL": ops.Multiply, "DIV": ops.Divide}


@rule("ADD", 6, 2, schema.ADD)
@rule("SUB", 5, 2, schema.SUB)
@rule("MUL", 8, 2, schema.MUL)
@rule("DIV", 2, 2, schema.DIV)
def _binary(c: Context) -> Value:
    inputs, output = c.inputs(), c.output
    if output.dtype.itemsize > 2:  # Wide integers are plain numbers, whatever scales they carry.
        inputs, output = [c.stored(x) for x in inputs], Element(output.dtype)
    elif output.dtype == np.int16 and c.record.options and c.options.get("pot_scale_int16"):
        inputs = _shifted_to_output(c, inputs)
    return c.builder.apply(_BINARY[c.record.origin.name](output, c.activation, c.arithmetic.elementwise), *inputs)


def _shifted_to_output(c: Context, inputs: list[Value]) -> list[Value]:
    """If all three scales are powers of two, LiteRT first rounds the finer int16 input to the output's scale."""
    elements = [x.element for x in inputs] + [c.output]
    if not all(e.dtype == np.int16 and e.quantization and e.quantization.axis is None for e in elements):
        return inputs
    logarithms = [math.log2(element.scale) for element in elements]
    shifts = [round(logarithm) - round(logarithms[-1]) for logarithm in logarithms[:-1]]
    if max(shifts) != 0 or any(abs(logarithm - round(logarithm)) >= 1e-3 for logarithm in logarithms):
        return inputs

    def shifted(x: Value, shift: int) -> Value:
        x = c.stored(x, Element(np.int16, Quantization(c.output.scale * 2.0**shift, x.element.zero_point)))
        return x if shift == 0 else c.builder.apply(ops.Requantize(c.output, Rounding.FLOAT64), x)

    return list(map(shifted, inputs, shifts))


@rule("FLOOR_DIV", 3, 2)
def _floor_div(c: Context) -> Value:
    return c.builder.apply(ops.FloorDivide(), *map(c.stored, c.inputs()))


@rule("LOGISTIC", 3, 1)
def _logistic(c: Context) -> Value:
    y = c.builder.apply(ops.Logistic(c.output), c.input(0))
    if y.element.is_quantized and y.element.scale != 1 / 256:
        raise InvalidModel(f"the output must have scale 1/256, not {y.element.scale:.9g}")
    return y


@rule("SQRT", 2, 1)
def _sqrt(c: Context) -> Value:
    return c.builder.apply(ops.Sqrt(c.output), c.input(0))


@rule("QUANTIZE", 6, 1)
def _quantize(c: Context) -> Value:
    x = c.input(0)
    op = ops.Quantize(c.output) if x.element.is_float else ops.Requantize(c.output, c.arithmetic.elementwise)
    return c.builder.apply(op, x)


@rule("DEQUANTIZE", 10, 1)
def _dequantize(c: Context) -> Value:
    x = c.input(0)
    return c.builder.apply(ops.Cast(Element("float32")) if x.element.is_float else ops.Dequantize(), x)


@rule("CAST", 10, 1, schema.CAST)
def _cast(c: Context) -> Value:
    return c.builder.apply(ops.Cast(c.output), c.input(0))


@rule("SOFTMAX", 4, 1, schema.SOFTMAX)
def _softmax(c: Context) -> Value:
    # LiteRT checks the quantization of an int8 output. Into the others it writes the same fractions regardless.
    output = probabilities(c.output.dtype) if c.output.dtype.name in ("uint8", "int16") else c.output
    return c.builder.apply(ops.Softmax(c.options["beta"], output), c.input(0))


@rule("MEAN", 3, 2, schema.REDUCER)
def _mean(c: Context) -> Value:
    x = c.input(0)
    axes = tuple(c.integers(1, "list of axes")) if x.shape else ()
    op = ops.Mean(axes, c.options["keep_dims"], c.output, c.arithmetic.elementwise)
    if op.count(x.shape) == 0:  # The mean of nothing is NaN, or a stored 0.
        shape = op.output_shape(x.shape)
        fill = ops.Pad(((0, math.prod(shape)),), math.nan if x.element.is_float else 0)
        filled = c.builder.apply(fill, c.builder.constant(np.zeros(0, x.type.dtype)))
        return c.builder.apply(ops.Reshape(shape), filled)
    if x.type.dtype.name in INDICES:  # A 64-bit sum, and a quotient that drops its fraction.
        total = c.builder.apply(ops.Sum(axes, op.keep_dims), c.builder.apply(ops.Cast(Element(np.int64)), x))
        quotient = c.builder.apply(ops.Divide(), total, c.builder.constant(np.int64(op.count(x.shape))))
        return c.builder.apply(ops.Cast(x.element), quotient)
    return c.builder.apply(op, x)


@rule("ARG_MAX", 3, 2, schema.ARG_MAX)
def _arg_max(c: Context) -> Value:
    (axis,) = c.integers(1, "axis", 1)
    dtype = schema.name_of(c.options["output_type"], schema.TENSOR_TYPES, "type")
    if dtype not in INDICES:
        raise InvalidModel(f"output_type must be int32 or int64, not {dtype}")
    return c.builder.apply(ops.ArgMax(axis, dtype), c.input(0))
