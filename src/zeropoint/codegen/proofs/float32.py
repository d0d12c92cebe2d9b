"""What the generated float code computes, bit for bit."""

import numpy as np
from numpy.typing import ArrayLike


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike, fused: bool) -> np.ndarray:
    """`Target.multiply_add` on float32 values."""
    a, b, c = (np.asarray(x, np.float32) for x in (a, b, c))
    if not fused:
        return a * b + c
    product = a.astype(np.float64) * b  # Exact: it has 48 significant bits.
    total = np.asarray(product + c)
    # Rounding to float64 first can only mislead if it lands exactly between two float32 values. Then the part
    # that it lost, which Knuth's two-sum recovers, breaks the tie.
    on_tie = (total.view(np.int64) & (2**29 - 1)) == 2**28
    if on_tie.any():
        addend = total - product
        lost = (product - (total - addend)) + (c - addend)
        total = np.where(on_tie & (lost != 0), np.nextafter(total, np.copysign(np.inf, lost)), total)
    return total.astype(np.float32)


def neighbours(x: ArrayLike, steps: ArrayLike) -> np.ndarray:
    """The float32 values that lie `steps` places further from zero than x."""
    return (np.asarray(x, np.float32).view(np.int32) + np.asarray(steps, np.int32)).view(np.float32)
