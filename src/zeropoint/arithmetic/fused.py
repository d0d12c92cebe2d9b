"""The fused multiply-add, which NumPy lacks."""

import numpy as np
from numpy.typing import ArrayLike


def fused_multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> np.ndarray:
    """a * b + c on float32 values, rounded once."""
    a, b, c = (np.asarray(x, np.float32) for x in (a, b, c))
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
