"""Operators that several formats share, and that are only a few simpler ops in a row."""

import math
from collections.abc import Sequence

from zeropoint.errors import InvalidModel
from zeropoint.ir import Builder, Shape, Value
from zeropoint.ops.checks import expect_positive
from zeropoint.ops.movement import Pad, Reshape, Slice, Transpose

Margins = Sequence[tuple[int, int]]
"""(before, after) for each block axis."""


def _split_axes(x: Value, block: Sequence[int], margins: Margins, role: str) -> tuple[int, Shape, Shape]:
    """The batch, the sizes of the block axes that follow it, and those of the remaining axes."""
    expect_positive("block shape", block)
    if len(block) >= x.type.rank:
        raise InvalidModel(f"shape {list(x.shape)} has no room for a batch axis and {len(block)} block axes")
    if len(margins) != len(block) or any(min(pair) < 0 for pair in margins):
        raise InvalidModel(f"the {role} must be {len(block)} pairs, none negative, not {[list(m) for m in margins]}")
    return x.shape[0], x.shape[1 : 1 + len(block)], x.shape[1 + len(block) :]


def batch_to_space(builder: Builder, x: Value, block: Sequence[int], crops: Margins | None = None) -> Value:
    """y[b, i * block + r - crop_before, ...] = x[r * batch + b, i, ...], where r counts a block's cells."""
    crops = [(0, 0)] * len(block) if crops is None else crops
    stacked, space, rest = _split_axes(x, block, crops, "crops")
    batch, remainder = divmod(stacked, math.prod(block))
    if remainder:
        raise InvalidModel(f"a batch of {stacked} does not divide into blocks of {list(block)}")
    grown = tuple(size * cells for size, cells in zip(space, block, strict=True))
    if any(sum(pair) > size for pair, size in zip(crops, grown, strict=True)):
        raise InvalidModel(f"the crops {[list(pair) for pair in crops]} exceed the sizes {list(grown)}")

    n = len(block)
    interleaved = (axis for i in range(n) for axis in (n + 1 + i, i))
    y = builder.apply(Reshape((*block, batch, *space, math.prod(rest))), x)
    y = builder.apply(Transpose((n, *interleaved, 2 * n + 1)), y)
    y = builder.apply(Reshape((batch, *grown, *rest)), y)
    if not any(map(any, crops)):
        return y
    kept = (range(before, size - after) for (before, after), size in zip(crops, grown, strict=True))
    return builder.apply(Slice((range(batch), *kept, *map(range, rest))), y)


def space_to_batch(builder: Builder, x: Value, block: Sequence[int], paddings: Margins | None = None) -> Value:
    """The inverse of `batch_to_space`. The padding holds the zero point."""
    paddings = [(0, 0)] * len(block) if paddings is None else paddings
    batch, _, rest = _split_axes(x, block, paddings, "paddings")
    if any(map(any, paddings)):
        x = builder.apply(Pad(((0, 0), *paddings, *[(0, 0)] * len(rest))), x)
    n = len(block)
    padded = x.shape[1 : 1 + n]
    if any(size % cells for size, cells in zip(padded, block, strict=True)):
        raise InvalidModel(f"the padded sizes {list(padded)} do not divide into blocks of {list(block)}")
    space = tuple(size // cells for size, cells in zip(padded, block, strict=True))

    interleaved = (size for pair in zip(space, block, strict=True) for size in pair)
    y = builder.apply(Reshape((batch, *interleaved, math.prod(rest))), x)
    y = builder.apply(Transpose((*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n + 2, 2))), y)
    return builder.apply(Reshape((batch * math.prod(block), *space, *rest)), y)
