"""The fixed-point primitives of gemmlowp, on int64 arrays that hold 32-bit values.

Qm.n is a 32-bit number with m integer bits and n fraction bits.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1


def _wide(x: ArrayLike) -> np.ndarray:
    return np.asarray(x, np.int64)


def wrap_int32(x: ArrayLike) -> np.ndarray:
    """Keep the low 32 bits, as an overflowing 32-bit register does."""
    return _wide(x).astype(np.int32).astype(np.int64)


def round_away(x: ArrayLike) -> np.ndarray:
    """Round floats to the nearest whole float of the same type. Ties go away from zero, as in C's `round`."""
    x = np.asarray(x)
    whole = np.trunc(x)
    with np.errstate(invalid="ignore"):  # inf - inf, where `whole` is already the answer
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def divide_away(x: ArrayLike, divisor: ArrayLike) -> np.ndarray:
    """x / divisor for a positive divisor. Ties go away from zero."""
    x, divisor = _wide(x), _wide(divisor)
    return np.sign(x) * ((np.abs(x) + divisor // 2) // divisor)


def split_multiplier(real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Write real >= 0 as multiplier * 2^(shift - 31), with 2^30 <= multiplier < 2^31.

    A real below 2^-32 cannot move any 32-bit value, and becomes (0, 0).
    """
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carry = multiplier == 2**31
    multiplier, shift = np.where(carry, 2**30, multiplier), _wide(exponent) + carry
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def high_multiply(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """a * b / 2^31. Ties go up, and only (-2^31)^2 saturates. This is Arm's SQRDMULH."""
    return np.minimum((_wide(a) * _wide(b) + 2**30) >> 31, INT32_MAX)


def shift_right_away(x: ArrayLike, bits: ArrayLike) -> np.ndarray:
    """x / 2^bits for 0 <= bits <= 62. Ties go away from zero."""
    x, bits = _wide(x), _wide(bits)
    half = (1 << bits) >> 1
    return (x + half - ((x < 0) & (bits > 0))) >> bits


def shift_right_unchecked(x: ArrayLike, bits: ArrayLike) -> np.ndarray:
    """What gemmlowp's compiled `shift_right_away` gives for any count, though it is meant only for 0 to 31.

    The processor takes the count modulo 32, and modulo 64 where it builds the mask of the dropped bits. From 32
    up, that mask is all ones, and the test for rounding up then holds exactly if x >= 0.
    """
    x, bits = _wide(x), _wide(bits) % 64
    return np.where(bits < 32, shift_right_away(x, bits % 32), (x >> (bits % 32)) + (x >= 0))


def shift_left_saturating(x: ArrayLike, bits: int) -> np.ndarray:
    """x * 2^bits, saturated to 32 bits."""
    return np.clip(_wide(x) << bits, INT32_MIN, INT32_MAX)


def leading_zeros(x: ArrayLike) -> np.ndarray:
    """The leading zero bits of a non-negative value, seen as a 32-bit word."""
    return 32 - _wide(np.frexp(np.asarray(x, np.float64))[1])


def to_fixed(real: float, fraction_bits: int) -> int:
    """A constant in fixed point."""
    return round(real * 2**fraction_bits)


def exp_of_negative(x: ArrayLike, integer_bits: int = 5) -> np.ndarray:
    """exp(x) in Q0.31, for x <= 0 with at most 5 integer bits.

    x is a part in [-1/4, 0), which a Taylor series around -1/8 covers, less a sum of powers of two,
    each of which multiplies the result by a constant.
    """
    x = _wide(x)
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    part = (x & (quarter - 1)) - quarter

    t = (part << integer_bits) + (1 << 28)
    t2 = high_multiply(t, t)
    t3, t4 = high_multiply(t2, t), high_multiply(t2, t2)
    series = shift_right_away(high_multiply(shift_right_away(t4, 2) + t3, to_fixed(1 / 3, 31)) + t2, 1)
    centre = to_fixed(math.exp(-1 / 8), 31)
    result = centre + high_multiply(centre, t + series)

    powers = part - x
    for power in range(-2, integer_bits):
        scaled = high_multiply(result, to_fixed(math.exp(-(2.0**power)), 31))
        result = np.where(powers & (1 << (fraction_bits + power)), scaled, result)
    return np.where(x == 0, INT32_MAX, result)


# The best straight line through 1 / d on [1/2, 1], in Q2.29: where Newton's iteration starts.
NEWTON_INTERCEPT = to_fixed(48 / 17, 29)
NEWTON_SLOPE = to_fixed(-32 / 17, 29)


def one_over_one_plus(x: ArrayLike) -> np.ndarray:
    """1 / (1 + x) for 0 <= x < 1, both in Q0.31, by three Newton steps."""
    half_denominator = (_wide(x) + INT32_MAX + 1) >> 1
    estimate = NEWTON_INTERCEPT + high_multiply(half_denominator, NEWTON_SLOPE)
    for _ in range(3):
        error = (1 << 29) - high_multiply(half_denominator, estimate)
        estimate = estimate + shift_left_saturating(high_multiply(estimate, error), 2)
    return shift_left_saturating(estimate, 1)


def reciprocal(x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For a word x > 0, its leading zeros h and the Q0.31 number R with 1 / x = R * 2^(h - 31)."""
    headroom = leading_zeros(x)
    return one_over_one_plus((_wide(x) << headroom) - 2**31), headroom
