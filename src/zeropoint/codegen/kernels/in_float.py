"""The kernels of the ops whose float32 sums have a set order."""

from zeropoint.codegen.dsl import F32, I32, I64, U8, Index, Type, Val
from zeropoint.codegen.kernels.formulas import activated
from zeropoint.codegen.kernels.levels import from_levels, to_levels, zero_level
from zeropoint.codegen.kernels.pool import Cells, pool
from zeropoint.codegen.kernels.reduce import fold
from zeropoint.codegen.lowering import Lowering, lowers
from zeropoint.codegen.steps import Kernel
from zeropoint.ir import Node
from zeropoint.ops.in_float import SoftmaxInFloat, SumPool2D


@lowers(SoftmaxInFloat)
def _lower_softmax(low: Lowering, node: Node) -> None:
    op, (value,) = node.op, node.inputs
    assert isinstance(op, SoftmaxInFloat)
    count = value.shape[-1]
    rows = value.type.size // count
    source, result = low.stored(value).reshape(rows, count), low.write(node.output, any_dtype=True).reshape(rows, count)

    with low.step("softmax", rows * (16 * count + 20), rows) as k:
        x, y = k.input(source, k.evenly(source)), k.output(result, k.evenly(result))
        powers = k.constant(op.exponentials(value.element, count))
        with k.loop(k.rows) as row:
            line = x.at(row).with_strides(1)
            largest = fold(k, line, count, 1, k.literal(U8, 0), Val.max, lambda v: to_levels(v, U8)).to(I64)

            def power(index: Index) -> Val:
                return powers.load(Index.between(largest - to_levels(line.load(index), I64), 0, 255))

            total = k.variable(k.literal(F32, 0))
            with k.loop(count) as index:
                total.value += power(index)
            with k.loop(count) as index:
                steps = (power(index) * float(op.steps) / total.value).apply("rint").min(255).to(I32)
                y.store(row, index, value=from_levels((steps + zero_level(op.output)).min(255), y.element))


@lowers(SumPool2D)
def _lower_sum_pool(low: Lowering, node: Node) -> None:
    op, lanes = node.op, low.target.lanes
    assert isinstance(op, SumPool2D)

    def sums(k: Kernel, cells: Cells, output: Type) -> list[Val]:
        totals = cells.fold(k.literal(F32.times(lanes), 0), Val.__add__)
        return [activated(total, op.activation, node.output.element) for total in totals]

    pool(low, node, lanes, sums)
