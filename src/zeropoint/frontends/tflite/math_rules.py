"""Translation of the elementwise operators and the reductions."""

from zeropoint import ops
from zeropoint.arithmetic import Element
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value

_BINARY = {"ADD": ops.Add, "SUB": ops.Subtract, "MUL": ops.Multiply, "DIV": ops.Divide}
_UNARY = {"LOGISTIC": ops.Logistic, "SQRT": ops.Sqrt}


@rule("ADD", 6, 2, schema.ADD)
@rule("SUB", 5, 2, schema.SUB)
@rule("MUL", 8, 2, schema.MUL)
@rule("DIV", 2, 2, schema.DIV)
def _binary(c: Context) -> Value:
    op = _BINARY[c.record.origin.name](c.output, c.activation, c.arithmetic.elementwise)
    return c.builder.apply(op, *c.inputs())


@rule("FLOOR_DIV", 3, 2)
def _floor_div(c: Context) -> Value:
    plain = (c.builder.apply(ops.Reinterpret(Element(x.type.dtype)), x) for x in c.inputs())
    return c.builder.apply(ops.Reinterpret(c.output), c.builder.apply(ops.FloorDivide(), *plain))


@rule("LOGISTIC", 3, 1)
@rule("SQRT", 2, 1)
def _unary(c: Context) -> Value:
    return c.builder.apply(_UNARY[c.record.origin.name](c.output), c.input(0))


@rule("QUANTIZE", 6, 1)
def _quantize(c: Context) -> Value:
    x = c.input(0)
    op = ops.Quantize(c.output) if x.element.is_float else ops.Requantize(c.output, c.arithmetic.elementwise)
    return c.builder.apply(op, x)


@rule("DEQUANTIZE", 9, 1)
def _dequantize(c: Context) -> Value:
    x = c.input(0)
    return c.builder.apply(ops.Cast(Element("float32")) if x.element.is_float else ops.Dequantize(), x)


@rule("CAST", 9, 1, schema.CAST)
def _cast(c: Context) -> Value:
    return c.builder.apply(ops.Cast(c.output), c.input(0))


@rule("SOFTMAX", 3, 1, schema.SOFTMAX)
def _softmax(c: Context) -> Value:
    return c.builder.apply(ops.Softmax(c.options["beta"], c.output), c.input(0))


@rule("MEAN", 3, 2, schema.REDUCER)
def _mean(c: Context) -> Value:
    op = ops.Mean(tuple(c.integers(1, "list of axes")), c.options["keep_dims"], c.output, c.arithmetic.elementwise)
    return c.builder.apply(op, c.input(0))


@rule("ARG_MAX", 3, 2, schema.ARG_MAX)
def _arg_max(c: Context) -> Value:
    (axis,) = c.integers(1, "axis", 1)
    return c.builder.apply(ops.ArgMax(axis, c.output.dtype.name), c.input(0))
