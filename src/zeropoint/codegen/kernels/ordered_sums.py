"""The kernels of the ops whose float32 sums have a set order."""

from collections.abc import Callable

import numpy as np

from zeropoint import ops
from zeropoint.codegen.dsl import F32, I32, I64, U8, Index, Type, Val
from zeropoint.codegen.kernels.fixed_point import round_away
from zeropoint.codegen.kernels.formulas import activated
from zeropoint.codegen.kernels.levels import from_levels, to_levels, zero_level
from zeropoint.codegen.kernels.pool import Cells, pool
from zeropoint.codegen.kernels.reduce import fold
from zeropoint.codegen.lowering import Lowering, has_levels, lowers
from zeropoint.codegen.steps import Kernel
from zeropoint.ir import Node


def _softmax(
    low: Lowering, node: Node, exponentials: np.ndarray, levels: Callable[[Val], Callable[[Val], Val]]
) -> None:
    """Each row is a scalar loop. `levels` takes its sum, and gives the way from one power to the output's level."""
    (value,), (bottom, top) = node.inputs, node.output.element.limits
    count = value.shape[-1]
    rows = value.type.size // count
    source, result = low.stored(value).reshape(rows, count), low.write(node.output, any_dtype=True).reshape(rows, count)

    with low.step("softmax", rows * (16 * count + 30), rows) as k:
        x, y = k.input(source, k.evenly(source)), k.output(result, k.evenly(result))
        powers = k.constant(exponentials)
        with k.loop(k.rows) as row:
            line = x.at(row).with_strides(1)
            largest = fold(k, line, count, 1, k.literal(U8, 0), Val.max, lambda v: to_levels(v, U8)).to(I64)

            def power(index: Index) -> Val:
                return powers.load(Index.between(largest - to_levels(line.load(index), I64), 0, 255))

            total = k.variable(k.literal(F32, 0))
            with k.loop(count) as index:
                total.value += power(index)
            level_of = levels(total.value)
            with k.loop(count) as index:
                level = level_of(power(index)).min(top - bottom)
                stored = from_levels(level, y.element) if has_levels(node.output) else (level + bottom).to(y.element)
                y.store(row, index, value=stored)


@lowers(ops.SoftmaxInFloat)
def _lower_softmax_in_float(low: Lowering, node: Node) -> None:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.SoftmaxInFloat)

    def levels(total: Val) -> Callable[[Val], Val]:
        return lambda power: (power * float(op.steps) / total).apply("rint").min(255).to(I32) + zero_level(op.output)

    _softmax(low, node, op.exponentials(x.element, x.shape[-1]), levels)


@lowers(ops.SoftmaxByReciprocal)
def _lower_softmax_by_reciprocal(low: Lowering, node: Node) -> None:
    op, output = node.op, node.output.element
    assert isinstance(op, ops.SoftmaxByReciprocal)

    def levels(total: Val) -> Callable[[Val], Val]:
        inverse = total.function.literal(F32, 1) / (total * output.scale)
        if output.dtype == np.uint8:
            return lambda power: (power * inverse + 0.5).to(I32)
        return lambda power: round_away(power * inverse)

    _softmax(low, node, op.exponentials(node.inputs[0].element), levels)


@lowers(ops.SumPool2D)
def _lower_sum_pool(low: Lowering, node: Node) -> None:
    op, lanes = node.op, low.target.lanes
    assert isinstance(op, ops.SumPool2D)

    def sums(k: Kernel, cells: Cells, output: Type) -> list[Val]:
        totals = cells.fold(k.literal(F32.times(lanes), 0), Val.__add__)
        return [activated(total, op.activation, node.output.element) for total in totals]

    pool(low, node, lanes, sums)
