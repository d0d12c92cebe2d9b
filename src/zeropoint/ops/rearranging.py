"""Operators that only move data, as a few simpler ops each. Axes are counted from the front."""

import math
from collections.abc import Sequence

from zeropoint.errors import InvalidModel
from zeropoint.ops.broadcast import Broadcast
from zeropoint.ops.checks import expect_positive, expect_rank
from zeropoint.ops.movement import GatherNd
from zeropoint.ops.terms import Term


def _around(x: Term, axis: int) -> tuple[int, int, int]:
    """The cells before an axis, along it, and after it."""
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def depth_to_space(x: Term, block: int) -> Term:
    """y[b, i * block + r, j * block + s, k] = x[b, i, j, (r * block + s) * depth + k]."""
    batch, height, width, channels = expect_rank("input", x.value.type, 4)
    expect_positive("block size", [block])
    depth, remainder = divmod(channels, block * block)
    if remainder:
        raise InvalidModel(f"{channels} channels do not divide into blocks of {block}x{block}")
    rows = x.reshape(batch * height, width, block, block * depth).transpose(0, 2, 1, 3)
    return rows.reshape(batch, height * block, width * block, depth)


def space_to_depth(x: Term, block: int) -> Term:
    """The inverse of `depth_to_space`."""
    batch, height, width, depth = expect_rank("input", x.value.type, 4)
    expect_positive("block size", [block])
    if height % block or width % block:
        raise InvalidModel(f"a {height}x{width} image does not divide into blocks of {block}x{block}")
    rows = x.reshape(batch * height // block, block, width // block, block * depth).transpose(0, 2, 1, 3)
    return rows.reshape(batch, height // block, width // block, block * block * depth)


def shuffle_channels(x: Term, groups: int, axis: int) -> Term:
    """Along an axis, y[k * groups + g] = x[g * size / groups + k]."""
    outer, size, inner = _around(x, axis)
    expect_positive("number of groups", [groups])
    if size % groups:
        raise InvalidModel(f"axis {axis} has size {size}, which does not divide into {groups} groups")
    return x.reshape(outer, groups, size // groups, inner).transpose(0, 2, 1, 3).reshape(*x.shape)


def tile(x: Term, multiples: Sequence[int]) -> Term:
    """Repeats the whole of each axis."""
    if len(multiples) != len(x.shape) or min(multiples, default=0) < 0:
        raise InvalidModel(f"shape {list(x.shape)} cannot be tiled by {list(multiples)}")
    pairs = list(zip(multiples, x.shape, strict=True))
    spread = x.reshape(*(n for size in x.shape for n in (1, size)))
    return spread.apply(Broadcast(tuple(n for pair in pairs for n in pair))).reshape(*map(math.prod, pairs))


def gather(x: Term, indices: Term, axis: int) -> Term:
    """y[a..., i..., b...] = x[a..., indices[i...], b...]."""
    outer, size, inner = _around(x, axis)
    count = math.prod(indices.shape)
    rows = x.reshape(outer, size, inner).transpose(1, 0, 2) if outer != 1 else x.reshape(size, 1, inner)
    picked = rows.apply(GatherNd(), indices.reshape(count, 1))
    picked = picked.transpose(1, 0, 2) if outer != 1 else picked
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def swap_axes(x: Term, first: int, second: int) -> Term:
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return x.transpose(*order)
