"""Operators that move data in a regular pattern."""

import math

import numpy as np

from support.random_operators.basics import (
    IMAGE_TYPES,
    LAYER_TYPES,
    MOVED_TYPES,
    any_shape,
    axis_of,
    between,
    broadcast_inputs,
    channel_count,
    copied,
    generates,
    like,
    pick,
    tensor,
    values,
)
from support.tflite_writer import Operator, Tensor, constant, sparse, variable


@generates("RESHAPE", [*MOVED_TYPES, "bool"])
def reshape(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    shape = pick(rng, rng.permutation([*x.shape, 1]).tolist(), [x.data.size])
    shape[rng.integers(len(shape))] = -1
    # The operand wins if it is a list of int32, and the option otherwise.
    operands, option = pick(rng, ([constant(shape)], [7]), ([], shape), ([constant([shape[::-1]])], shape))
    return Operator(name, [x, *operands], [copied(rng, x)], {"new_shape": option})


@generates("CONCATENATION", [*MOVED_TYPES, "bool"])
def concatenation(rng, name, dtype):
    first = tensor(rng, dtype, any_shape(rng))
    inputs, axis = [first], axis_of(rng, len(first.shape))
    for _ in range(between(rng, 0, 3)):
        shape = list(first.shape)
        shape[axis] = between(rng, 1, 20)
        inputs.append(like(rng, first, shape) if dtype == "int8" else tensor(rng, dtype, shape))
        inputs[-1].constant = rng.random() < 0.2
    return Operator(name, inputs, [first.like()], {"axis": axis})


@generates("PACK", MOVED_TYPES)
def pack(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng)[between(rng, 0, 1) :])
    inputs = [x, *(like(rng, x, x.shape) for _ in range(between(rng, 0, 3)))]
    return Operator(name, inputs, [x.like()], {"values_count": len(inputs), "axis": axis_of(rng, len(x.shape) + 1)})


@generates("UNPACK", [*IMAGE_TYPES, "int32", "bool"])
def unpack(rng, name, dtype):
    x = tensor(rng, dtype, between(rng, 1, 5, between(rng, 1, 5)))
    axis = axis_of(rng, len(x.shape))
    return Operator(name, [x], [x.like() for _ in range(x.shape[axis])], {"num": x.shape[axis], "axis": axis})


@generates("PAD MIRROR_PAD", MOVED_TYPES)
def pad(rng, name, dtype):
    x, symmetric = tensor(rng, dtype, any_shape(rng)), between(rng, 0, 1)
    limits = [3 if name == "PAD" else size - 1 + symmetric for size in x.shape]
    amounts = constant([pick(rng, [0, 0], *between(rng, 0, n, (2, 2))) for n in limits], pick(rng, "int32", "int64"))
    if name == "PAD":
        return Operator(name, [x, amounts], [copied(rng, x)])
    return Operator(name, [x, amounts], [x.like()], {"mode": symmetric})


@generates("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", MOVED_TYPES)
def batch_and_space(rng, name, dtype):
    axes = pick(rng, 1, 2, 2)
    batch, block, blocks = between(rng, 1, 3), between(rng, 1, 4, axes), between(rng, 1, 5, axes)
    grown = [a * b for a, b in zip(block, blocks, strict=True)]
    margins = [pick(rng, [0, 0], between(rng, 0, (size - 1) // 2, 2)) for size in grown]
    if name == "BATCH_TO_SPACE_ND":
        shape = (batch * math.prod(block), *blocks)
    else:
        shape = (batch, *(size - sum(margin) for size, margin in zip(grown, margins, strict=True)))
    x = tensor(rng, dtype, (*shape, channel_count(rng)))
    return Operator(name, [x, constant(block), constant(margins)], [x.like()])


@generates("PADV2", MOVED_TYPES)
def pad_with_value(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    value = like(rng, x, pick(rng, (), (1,)))
    value.constant = True
    return Operator(name, [x, constant(rng.integers(0, 3, (len(x.shape), 2))), value], [x.like()])


@generates("SQUEEZE EXPAND_DIMS TRANSPOSE TILE BROADCAST_TO REVERSE_V2", [*MOVED_TYPES, "bool"])
def rearrangement(rng, name, dtype):
    x = tensor(rng, dtype, [pick(rng, 1, size, size) for size in any_shape(rng, most=4)])
    rank, ones = len(x.shape), [axis for axis, size in enumerate(x.shape) if size == 1]
    if name == "SQUEEZE":
        return Operator(name, [x], [x.like()], {"squeeze_dims": [axis - rank for axis in ones if rng.random() < 0.5]})
    first = between(rng, 0, rank - 1)
    operand = {
        "EXPAND_DIMS": pick(rng, -1, [axis_of(rng, rank + 1)]),
        "TRANSPOSE": rng.permutation(rank) - pick(rng, 0, rank),
        "TILE": between(rng, 1, 3, rank),
        "BROADCAST_TO": [*between(rng, 1, 3, between(rng, 0, 2)), *(n if n > 1 else pick(rng, 1, 5) for n in x.shape)],
        "REVERSE_V2": pick(rng, [axis_of(rng, rank)], range(first, between(rng, first, rank - 1) + 1)),
    }
    return Operator(name, [x, constant(operand[name])], [x.like()], version=1 + (name == "BROADCAST_TO"))


@generates("DEPTH_TO_SPACE SPACE_TO_DEPTH", [*LAYER_TYPES, "int32", "int64"])
def depth_and_space(rng, name, dtype):
    block = between(rng, 1, 4)
    factors = (1, 1, 1, block * block) if name == "DEPTH_TO_SPACE" else (1, block, block, 1)
    x = tensor(rng, dtype, np.multiply(any_shape(rng, 4, 4), factors).tolist())
    return Operator(name, [x], [x.like()], {"block_size": block})


@generates("SLICE DYNAMIC_UPDATE_SLICE", ["int8", "int16", "int32", "int64", "float32", "bool"])
@generates("SLICE", ["uint8"])
def block(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    size, index = [pick(rng, n, between(rng, 1, n)) for n in x.shape], pick(rng, "int32", "int64")
    slack = 0 if name == "SLICE" else 2  # An update is moved back into the tensor.
    starts = variable([between(rng, -slack, n - part + slack) for n, part in zip(x.shape, size, strict=True)], index)
    starts.constant = rng.random() < 0.5
    if name == "DYNAMIC_UPDATE_SLICE":
        return Operator(name, [x, like(rng, x, size), starts], [x.like()])
    size = [pick(rng, part, part, -1) if starts.constant else part for part in size]
    return Operator(name, [x, starts, constant(size, index)], [x.like()])


@generates("STRIDED_SLICE", [*MOVED_TYPES, "bool"])
def strided_slice(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng, most=4))
    kinds = [pick(rng, "range", "range", "range", "shrink_axis") for _ in x.shape]
    entries = list(zip(kinds, x.shape, strict=True))
    first = between(rng, 0, len(entries))
    entries = pick(rng, entries, entries[: first or 1], [*entries[:first], ("ellipsis", 1), *entries[first + 2 :]])
    if rng.random() < 0.3:
        entries.insert(between(rng, 0, len(entries)), ("new_axis", 1))
    options, rows = dict.fromkeys(["begin_mask", "end_mask"], 0), []
    for bit, (kind, size) in enumerate(entries):
        if kind != "range":
            options[f"{kind}_mask"] = options.get(f"{kind}_mask", 0) | 1 << bit
            rows.append([between(rng, -size, size - 1), 0, 1])
            continue
        stride, low = pick(rng, 1, 1, 2, 3, -1, -2), between(rng, 0, size - 1)
        high = between(rng, low + 1, size + 2)
        start, end = (low, high) if stride > 0 else (high - 1, low - 1 - size)
        rows.append([start - size if start < size and rng.random() < 0.3 else start, end, stride])
        for mask in ("begin_mask", "end_mask"):
            options[mask] |= (rng.random() < 0.25) << bit
    return Operator(name, [x, *map(constant, np.transpose(rows))], [x.like()], options)


@generates("SPLIT SPLIT_V", MOVED_TYPES)
def split(rng, name, dtype):
    shape, count = list(any_shape(rng, most=4)), between(rng, 1, 4)
    axis, sizes = axis_of(rng, len(shape)), between(rng, 1, 9, count)
    shape[axis] = sum(sizes) if name == "SPLIT_V" else count * sizes[0]
    sizes[0] = pick(rng, sizes[0], -1)
    x = tensor(rng, dtype, shape)
    inputs = [constant(axis), x] if name == "SPLIT" else [x, constant(sizes), constant(axis)]
    return Operator(name, inputs, [x.like() for _ in sizes], {"num_splits": count})


@generates("SHAPE RANK ZEROS_LIKE", ["int32", "int64", "float32"])
def from_shape(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    if name == "SHAPE":
        output, code = pick(rng, ("int32", 2), ("int64", 4))
        return Operator(name, [x], [Tensor(output)], {"out_type": code})
    return Operator(name, [x], [Tensor("int32") if name == "RANK" else x.like()])


@generates("FILL", ["int8", "int16", "int32", "int64", "float32", "bool"])
def fill(rng, name, dtype):
    value = tensor(rng, dtype, ())
    return Operator(name, [constant(any_shape(rng), pick(rng, "int32", "int64")), value], [value.like()])


@generates("RANGE", ["int32", "int64", "float32"])
def steps(rng, name, dtype):
    start, step = rng.uniform(-50, 50), pick(rng, 1, -1) * rng.uniform(1, 5)
    ends = np.array([start, start + step * rng.uniform(1, 40), step]).astype(dtype)
    return Operator(name, [constant(end, dtype) for end in ends], [Tensor(dtype)])


@generates("BROADCAST_ARGS", ["int32", "int64"])
def broadcast_args(rng, name, dtype):
    return Operator(name, [constant(x.shape, dtype) for x in broadcast_inputs(rng, "int8")], [Tensor(dtype)])


@generates("DENSIFY", ["int8", "float16", "float32"])
def densify(rng, name, dtype):
    shape = (between(rng, 1, 9), 4 * between(rng, 1, 5))
    dense = values(rng, dtype, shape) * (rng.random(shape) < 0.3)
    dense[0, 0] = 1
    x = sparse(dense, dtype, block=pick(rng, 1, 4))
    return Operator(name, [x], [x.like()])
