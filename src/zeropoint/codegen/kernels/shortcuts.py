"""Kernels for the ops in `zeropoint.ops.shortcuts` that do not become tables."""

import numpy as np

from zeropoint.codegen.dsl import F32, I32, I64, U8, Index, Val
from zeropoint.codegen.kernels.fixed_point import round_away
from zeropoint.codegen.kernels.levels import from_levels, to_levels
from zeropoint.codegen.kernels.reduce import fold
from zeropoint.codegen.kernels.resize import lower_bilinear
from zeropoint.codegen.lowering import Lowering, has_levels, lowers
from zeropoint.ir import Node
from zeropoint.ops.shortcuts import ShortBilinear, ShortSoftmax

lowers(ShortBilinear)(lower_bilinear)


@lowers(ShortSoftmax)
def _lower_short_softmax(low: Lowering, node: Node) -> None:
    """The order of the sum is part of the rule, so each row is a scalar loop."""
    op, (value,), output = node.op, node.inputs, node.output.element
    assert isinstance(op, ShortSoftmax)
    count = value.shape[-1]
    rows = value.type.size // count
    source, result = low.stored(value).reshape(rows, count), low.write(node.output, any_dtype=True).reshape(rows, count)
    bottom, top = output.limits

    with low.step("softmax", rows * (16 * count + 30), rows) as k:
        x, y = k.input(source, k.evenly(source)), k.output(result, k.evenly(result))
        powers = k.constant(op.exponentials(value.element))
        with k.loop(k.rows) as row:
            line = x.at(row).with_strides(1)
            largest = fold(k, line, count, 1, k.literal(U8, 0), Val.max, lambda v: to_levels(v, U8)).to(I64)

            def power(index: Index) -> Val:
                return powers.load(Index.between(largest - to_levels(line.load(index), I64), 0, 255))

            total = k.variable(k.literal(F32, 0))
            with k.loop(count) as index:
                total.value += power(index)
            inverse = k.literal(F32, 1) / (total.value * output.scale)
            with k.loop(count) as index:
                steps = power(index) * inverse
                level = ((steps + 0.5).to(I32) if output.dtype == np.uint8 else round_away(steps)).min(top - bottom)
                stored = from_levels(level, y.element) if has_levels(node.output) else (level + bottom).to(y.element)
                y.store(row, index, value=stored)
