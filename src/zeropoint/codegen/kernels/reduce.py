"""Reductions. Each sees its input as [outer, reduced, inner]."""

import math
from collections.abc import Callable, Sequence

from zeropoint import ops
from zeropoint.codegen.dsl import F32, F64, I32, U16, Buffer, Index, Type, Val
from zeropoint.codegen.kernels.copy import View, copy_view
from zeropoint.codegen.kernels.fixed_point import rescale
from zeropoint.codegen.kernels.levels import from_levels, to_levels, zero_level
from zeropoint.codegen.kernels.loops import vectors
from zeropoint.codegen.kernels.narrow import LevelRange
from zeropoint.codegen.lowering import Lowering, has_levels, lowers
from zeropoint.codegen.steps import Kernel, Placed
from zeropoint.ir import Node

_MAX_UNROLLED_VECTORS = 8


def around_axes(low: Lowering, x: Placed, axes: Sequence[int]) -> Placed:
    """The array as [outer, reduced, inner]. If the axes are not neighbours, it is transposed first."""
    axes = [axis for axis in axes if x.shape[axis] > 1]
    if not axes:
        return x.reshape(1, 1, x.size)
    count = math.prod(x.shape[axis] for axis in axes)
    inner = math.prod(x.shape[axes[-1] + 1 :])
    if math.prod(x.shape[axes[0] : axes[-1] + 1]) != count:
        order = [axis for axis in range(axes[-1]) if axis not in axes] + axes + list(range(axes[-1] + 1, len(x.shape)))
        strides, moved = View.whole(x).strides, Placed.new(x.dtype, [x.shape[axis] for axis in order])
        copy_view(low, View(x, [strides[axis] for axis in order]), View.whole(moved), moved.shape)
        x = moved
    return x.reshape(x.size // (count * inner), count, inner)


def reduce_columns(
    low: Lowering, name: str, source: Placed, result: Placed, column: Callable[[Kernel, Buffer, int], Val]
) -> None:
    """Call `column` with the [reduced, inner] array at each vector of `inner`, and that vector's live lanes."""
    outer, count, inner = source.shape
    lanes = min(low.target.lanes, inner)
    parts = -(-inner // lanes)
    with low.step(name, outer * parts * (4 * count + 20), outer, parts) as k:
        x, y = k.input(source, k.evenly(source)), k.output(result.reshape(outer, inner), k.evenly(result))
        with k.loop(k.rows) as row, k.loop(k.parts) as part:
            first = k.clamp(part * lanes, 0, inner - lanes)
            y.store(row, first, value=column(k, x.at(row, 0, first).reshape(count, inner), lanes))


def fold_integers(
    k: Kernel, x: Buffer, count: int, lanes: int, how: str, start: Val, widen: Callable[[Val], Val]
) -> Val:
    """The "add" or "max" of each column of x[count, inner]. A single column is folded a vector at a time."""

    def combine(a: Val, b: Val) -> Val:
        return a + b if how == "add" else a.max(b)

    if x.strides[0] > 1:
        total = k.variable(start.splat(lanes))
        with k.loop(count) as index:
            total.value = combine(total.value, widen(x.load(index, lanes=lanes)))
        return total.value
    size = min(k.target.lanes_of(start.type), count)
    total = k.variable(start.splat(size))
    for first, live in k.tiles(count, size):  # The lanes that the rest leaves are zero, which must be neutral.
        total.value = combine(total.value, widen(x.load(first, lanes=live)).resize(size))
    return total.value.reduce(how)


def _not_half(node: Node) -> bool:
    return node.inputs[0].type.dtype != "float16"


@lowers(ops.Mean, accepts=_not_half)
def _lower_mean(low: Lowering, node: Node) -> None:
    op, (value,) = node.op, node.inputs
    assert isinstance(op, ops.Mean)
    source = around_axes(low, low.stored(value), op.reduced_axes(value.type.rank))
    result, count = low.write(node.output, any_dtype=True), source.shape[1]

    def of_floats(k: Kernel, x: Buffer, lanes: int) -> Val:
        total = k.variable(k.literal(F64.times(lanes), 0))
        with k.loop(count) as index:
            total.value += x.load(index, lanes=lanes).to(F64)
        return (total.value / count).to(F32)

    def of_levels(k: Kernel, x: Buffer, lanes: int) -> Val:
        requantizer = op.requantizer(value.type)
        total = fold_integers(k, x, count, lanes, "add", k.literal(I32, 0), lambda v: to_levels(v, I32))
        centered = total - k.literal(I32, count) * zero_level(value.element)
        zero, bottom, top = LevelRange.of(requantizer)
        scaled = rescale(k, centered, requantizer.rescale).clamp(bottom - zero, top - zero)
        return from_levels(scaled + zero, Type.of(result.dtype))

    reduce_columns(low, "mean", source, result, of_floats if value.element.is_float else of_levels)


@lowers(ops.ArgMax, accepts=_not_half)
def _lower_arg_max(low: Lowering, node: Node) -> None:
    op, (value,) = node.op, node.inputs
    assert isinstance(op, ops.ArgMax)
    source = around_axes(low, low.stored(value), [op.axis % value.type.rank])
    result, count = low.write(node.output), source.shape[1]
    output = Type.of(result.dtype)

    def by_comparison(k: Kernel, x: Buffer, lanes: int) -> Val:
        best, winner = k.variable(x.load(0, lanes=lanes)), k.variable(k.literal(I32.times(lanes), 0))
        with k.loop(count) as index:
            candidate = x.load(index, lanes=lanes)
            better = candidate > best.value
            best.value = better.select(candidate, best.value)
            winner.value = better.select(k.value(index).to(I32), winner.value)
        return winner.value.to(output)

    def by_keys(k: Kernel, x: Buffer, lanes: int) -> Val:
        """The smallest of the keys (255 - level, index) holds the first largest level."""
        key = U16 if count <= 256 else I32
        shift, size = (8, min(k.target.lanes_of(key), count)) if key == U16 else (23, min(k.target.lanes, count))
        best = k.variable(k.literal(key.times(size), 2 ** (shift + 8) - 1))

        def include(first: Index) -> None:
            indices = k.literal(key.times(size), range(size)) + k.value(first).to(key)
            best.value = best.value.min((to_levels(x.load(first, lanes=size), key) ^ 255) << shift | indices)

        if count <= _MAX_UNROLLED_VECTORS * size:
            for offset in range(0, count, size):
                include(Index(min(offset, count - size)))
        else:
            for first, _ in vectors(k, count, size):
                include(first)
        return (best.value.reduce("min") & (2**shift - 1)).to(output)

    has_keys = has_levels(value) and source.shape[2] == 1 and count < 2**23
    reduce_columns(low, "arg max", source, result, by_keys if has_keys else by_comparison)
