"""The fixed-point 1 / sqrt(x) of the quantized normalizations."""

import math

import numpy as np
from numpy.typing import ArrayLike

from zeropoint.arithmetic.fixed_point import (
    INT32_MAX,
    high_multiply,
    leading_zeros,
    shift_left_saturating,
    shift_right_away,
    to_fixed,
)


def inverse_sqrt(x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Write 1 / sqrt(x) as multiplier * 2^(shift - 31) with shift <= 0, for a word x. Any x below 2 counts as 1.

    Powers of four bring x into [2^27, 2^29), which five Newton steps in Q3.28 then cover from a start at 1.
    """
    x = np.maximum(np.asarray(x, np.int64), 1)
    pairs = (leading_zeros(x) - 1) // 2 - 1
    normalized = np.where(pairs < 0, x >> 2, x << (2 * np.maximum(pairs, 0)))
    half = shift_right_away(normalized >> 1, 1)
    estimate = np.full(x.shape, to_fixed(1, 28))
    for _ in range(5):
        cube = shift_left_saturating(high_multiply(high_multiply(estimate, estimate), estimate), 6)
        estimate = shift_left_saturating(high_multiply(to_fixed(1.5, 28), estimate) - high_multiply(half, cube), 3)
    shift = pairs - 11
    multiplier = high_multiply(estimate, to_fixed(math.sqrt(0.5), 31)) << np.maximum(shift, 0)
    return np.where(x == 1, INT32_MAX, multiplier), np.minimum(shift, 0)
