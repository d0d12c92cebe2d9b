"""What the generated float code computes, bit for bit."""

import numpy as np
from numpy.typing import ArrayLike

from zeropoint.arithmetic.fused import fused_multiply_add


def multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike, fused: bool) -> np.ndarray:
    """`Target.multiply_add` on float32 values."""
    a, b, c = (np.asarray(x, np.float32) for x in (a, b, c))
    return fused_multiply_add(a, b, c) if fused else a * b + c


def neighbours(x: ArrayLike, steps: ArrayLike) -> np.ndarray:
    """The float32 values that lie `steps` places further from zero than x."""
    return (np.asarray(x, np.float32).view(np.int32) + np.asarray(steps, np.int32)).view(np.float32)
