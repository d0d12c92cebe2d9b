"""Translation of the operators that move data."""

import math

from zeropoint import ops
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value
from zeropoint.ops.checks import normalize_axis


@rule("RESHAPE", 1, (1, 2), schema.RESHAPE)
def _reshape(c: Context) -> Value:
    x, operand = c.input(0), c.optional(1)
    if operand is not None and operand.dtype == "int32" and len(operand.shape) == 1:
        shape = c.integers(1, "new shape") if operand.shape[0] else []
    else:  # Old converters stored the shape as an option, and wrote a scalar's as [0].
        shape = [] if c.options["new_shape"] in (None, [0]) else c.options["new_shape"]
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0 and x.type.size % known == 0:
        shape[shape.index(-1)] = x.type.size // known
    return c.builder.apply(ops.Reshape(tuple(shape)), x)


@rule("CONCATENATION", 7, (1, None), schema.CONCATENATION)
def _concatenation(c: Context) -> Value:
    if c.options["activation"]:
        raise UnsupportedModel("a fused activation is not supported here, as in LiteRT")
    return c.builder.apply(ops.Concatenate(c.options["axis"]), *c.inputs())


@rule("PACK", 5, (1, None), schema.PACK)
def _pack(c: Context) -> Value:
    inputs = c.inputs()
    if c.options["values_count"] != len(inputs):
        raise InvalidModel(f"values_count is {c.options['values_count']}, but there are {len(inputs)} inputs")
    axis = normalize_axis(c.options["axis"], inputs[0].type.rank + 1)
    stacked = (c.builder.apply(ops.Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x) for x in inputs)
    return c.builder.apply(ops.Concatenate(axis), *stacked)


@rule("UNPACK", 6, 1, schema.UNPACK)
def _unpack(c: Context) -> list[Value]:
    x = c.input(0)
    axis = normalize_axis(c.options["axis"], x.type.rank)
    if not c.options["num"] == x.shape[axis] == len(c.record.outputs):
        raise InvalidModel(
            f"axis {axis} has size {x.shape[axis]}, but num is {c.options['num']} "
            f"and there are {len(c.record.outputs)} outputs"
        )

    def part(index: int) -> Value:
        ranges = tuple(range(index, index + 1) if i == axis else range(size) for i, size in enumerate(x.shape))
        return c.builder.apply(ops.Reshape(x.shape[:axis] + x.shape[axis + 1 :]), c.builder.apply(ops.Slice(ranges), x))

    return [part(index) for index in range(x.shape[axis])]


@rule("PAD", 6, 2)
def _pad(c: Context) -> Value:
    # The new cells hold the output's zero point.
    x = c.builder.apply(ops.Reinterpret(c.output), c.input(0))
    amounts = c.integers(1, "paddings", 2 * x.type.rank)
    return c.builder.apply(ops.Pad(tuple(zip(amounts[::2], amounts[1::2], strict=True))), x)


@rule("GATHER_ND", 6, 2)
def _gather_nd(c: Context) -> Value:
    return c.builder.apply(ops.GatherNd(), *c.inputs())
