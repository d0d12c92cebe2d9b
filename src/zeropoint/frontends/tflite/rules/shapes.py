"""Translation of the operators that move data."""

import math

import numpy as np

from zeropoint import ops
from zeropoint.errors import InvalidModel, UnsupportedModel
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value
from zeropoint.ir.types import MAX_RANK
from zeropoint.ops.checks import expect_shape, normalize_axis
from zeropoint.ops.composites import batch_to_space, space_to_batch


def _margins(c: Context, position: int, role: str, axes: int) -> tuple[tuple[int, int], ...]:
    """An input that holds (before, after) for each of some axes."""
    expect_shape(role, c.input(position).type, (axes, 2), because=f"they apply to {axes} axes")
    amounts = c.integers(position, role)
    return tuple(zip(amounts[::2], amounts[1::2], strict=True))


@rule("RESHAPE", 1, (1, 2), schema.RESHAPE)
def _reshape(c: Context) -> Value:
    x, operand = c.input(0), c.optional(1)
    if operand is not None and operand.dtype == "int32" and len(operand.shape) == 1:
        shape = c.integers(1, "new shape") if operand.shape[0] else []
    else:  # Old converters stored the shape as an option, and wrote a scalar's as [0].
        shape = [] if c.options["new_shape"] in (None, [0]) else c.options["new_shape"]
    if len(shape) > MAX_RANK:
        raise UnsupportedModel(f"the new shape has rank {len(shape)}, and the limit is {MAX_RANK}")
    if shape.count(-1) == 1:
        # If both shapes are empty, their other axes decide.
        total = math.prod(filter(None, x.shape)) if 0 in shape else x.type.size
        if (known := -math.prod(filter(None, shape))) > 0 and total % known == 0:
            shape[shape.index(-1)] = total // known
    return c.builder.apply(ops.Reshape(tuple(shape)), x)


@rule("CONCATENATION", 7, (1, None), schema.CONCATENATION)
def _concatenation(c: Context) -> Value:
    if c.options["activation"]:
        raise UnsupportedModel("a fused activation is not supported here, as in LiteRT")

    def part(x: Value) -> Value:
        x = x if x.shape else c.builder.apply(ops.Reshape((1,)), x)
        if x.type.dtype == c.output.dtype == np.uint8 and x.element != c.output:
            return c.builder.apply(ops.RequantizeInFloat(c.output), x)
        return c.like_output(x) if x.type.dtype == np.int8 else c.stored(x, c.output)

    return c.builder.apply(ops.Concatenate(c.options["axis"]), *map(part, c.inputs()))


@rule("PACK", 5, (1, None), schema.PACK)
def _pack(c: Context) -> Value:
    inputs = [c.like_output(x) for x in c.inputs()]
    if c.options["values_count"] != len(inputs):
        raise InvalidModel(f"values_count is {c.options['values_count']}, but there are {len(inputs)} inputs")
    axis = normalize_axis(c.options["axis"], inputs[0].type.rank + 1)
    stacked = (c.builder.apply(ops.Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x) for x in inputs)
    return c.builder.apply(ops.Concatenate(axis), *stacked)


@rule("UNPACK", 6, 1, schema.UNPACK)
def _unpack(c: Context) -> list[Value]:
    x = c.like_output(c.input(0))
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
    x = c.stored(c.input(0), c.output)
    return c.builder.apply(ops.Pad(_margins(c, 1, "paddings", x.type.rank)), x)


@rule("MIRROR_PAD", 3, 2, schema.MIRROR_PAD)
def _mirror_pad(c: Context) -> Value:
    x, mode = c.like_output(c.input(0)), c.options["mode"]
    if mode not in (0, 1):
        raise InvalidModel(f"the mode must be REFLECT (0) or SYMMETRIC (1), not {mode}")
    return c.builder.apply(ops.MirrorPad(_margins(c, 1, "paddings", x.type.rank), symmetric=mode == 1), x)


@rule("BATCH_TO_SPACE_ND", 4, 3)
def _batch_to_space(c: Context) -> Value:
    x, block = c.like_output(c.input(0)), c.integers(1, "block shape")
    return batch_to_space(c.builder, x, block, _margins(c, 2, "crops", len(block)))


@rule("SPACE_TO_BATCH_ND", 4, 3)
def _space_to_batch(c: Context) -> Value:
    x, block = c.like_output(c.input(0)), c.integers(1, "block shape")
    return space_to_batch(c.builder, x, block, _margins(c, 2, "paddings", len(block)))


@rule("GATHER_ND", 6, 2)
def _gather_nd(c: Context) -> Value:
    return c.builder.apply(ops.GatherNd(), *c.inputs())
