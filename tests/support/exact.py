"""Rounding by its definition, on fractions, and the integers at which it tends to go wrong."""

import math
from fractions import Fraction

HALF = Fraction(1, 2)

_AROUND_POWERS = {sign * 2**bits + step for sign in (1, -1) for bits in range(32) for step in (-1, 0, 1)}
EDGES = sorted(x for x in _AROUND_POWERS if -(2**31) <= x < 2**31)
"""Both sides of every power of two, and both ends of int32."""


def nearest_up(x):
    return math.floor(x + HALF)


def nearest_away(x):
    return nearest_up(x) if x >= 0 else -nearest_up(-x)


def nearest_float(x, precision):
    """The nearest number with so many significant bits. Ties go to even."""
    x = Fraction(x)
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    exponent += abs(x) >= Fraction(2) ** exponent
    unit = Fraction(2) ** (exponent - precision)
    return round(x / unit) * unit
