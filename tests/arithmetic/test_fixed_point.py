"""The fixed-point primitives, against Python's integers and fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support.exact import EDGES, nearest_away, nearest_up

from zeropoint.arithmetic import fixed_point as fp


def test_wrap_int32():
    values = [2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**62 + 5]
    assert fp.wrap_int32(values).tolist() == [2**31 - 1, -(2**31), -(2**31), 2**31 - 1, 0, 5]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_away_on_both_sides_of_every_kind_of_tie(dtype):
    """Adding 0.5 and rounding down fails just under 0.5, and on the odd numbers where floats are 1 apart."""
    ties = np.array([sign * (2.0**bits - 0.5) for bits in range(55) for sign in (1, -1)] + [2.5, -2.5], dtype)
    x = np.concatenate([ties, np.nextafter(ties, dtype(np.inf)), np.nextafter(ties, dtype(-np.inf))])
    rounded = fp.round_away(x)
    assert rounded.dtype == dtype
    assert rounded.tolist() == [nearest_away(Fraction(value)) for value in x.tolist()]
    np.testing.assert_array_equal(fp.round_away(np.array([np.inf, -np.inf, np.nan], dtype)), [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("divisor", [1, 2, 3, 4, 6, 9, 289, 2**16, 2**31 - 1])
def test_divide_away(divisor):
    x = EDGES + list(range(-20, 21))
    assert fp.divide_away(x, divisor).tolist() == [nearest_away(Fraction(value, divisor)) for value in x]


def test_high_multiply():
    pairs = list(itertools.product(EDGES, EDGES))
    expected = [min(nearest_up(Fraction(a * b, 2**31)), 2**31 - 1) for a, b in pairs]
    assert fp.high_multiply(*zip(*pairs, strict=True)).tolist() == expected


def test_shift_right_away():
    for bits in range(63):
        assert fp.shift_right_away(EDGES, bits).tolist() == [nearest_away(Fraction(x, 2**bits)) for x in EDGES]


def test_shift_right_unchecked_follows_the_instructions():
    def compiled(x, bits):
        mask = ((1 << bits % 64) - 1 + 2**31) % 2**32 - 2**31
        return (x >> bits % 32) + ((x & mask) > (mask >> 1) + (x < 0))

    for bits in range(-33, 100):
        assert fp.shift_right_unchecked(EDGES, bits).tolist() == [compiled(x, bits) for x in EDGES]


def test_shift_left_saturating():
    for bits in range(32):
        expected = [max(min(x * 2**bits, 2**31 - 1), -(2**31)) for x in EDGES]
        assert fp.shift_left_saturating(EDGES, bits).tolist() == expected


def test_leading_zeros():
    x = [value for value in EDGES if value >= 0] + [2**31, 2**32 - 1]
    assert fp.leading_zeros(x).tolist() == [32 - value.bit_length() for value in x]


def test_split_multiplier_gives_the_nearest_normal_form(rng):
    nudges = (1, 1 - 2**-53, 1 - 2**-32, 1 - 2**-31, 1 + 2**-31, 1 + 2**-32)
    reals = [2.0**power * nudge for power in range(-31, 31) for nudge in nudges] + list(2 ** rng.uniform(-31, 30, 500))
    for real, multiplier, shift in zip(reals, *(a.tolist() for a in fp.split_multiplier(reals)), strict=True):
        assert 2**30 <= multiplier < 2**31
        unit = Fraction(2) ** (math.frexp(real)[1] - 31)
        assert multiplier * Fraction(2) ** (shift - 31) == nearest_away(Fraction(real) / unit) * unit


def test_a_tiny_multiplier_becomes_zero():
    multiplier, shift = fp.split_multiplier([0, 2.0**-33, 2.0**-32 * 0.999, 2.0**-32])
    assert (multiplier.tolist(), shift.tolist()) == ([0, 0, 0, 2**30], [0, 0, 0, -31])


@pytest.mark.parametrize("integer_bits", range(6))
def test_exp_of_negative_is_within_the_error_of_its_series(integer_bits, rng):
    x = np.array([value for value in EDGES if value <= 0] + rng.integers(-(2**31), 0, 5000).tolist())
    error = fp.exp_of_negative(x, integer_bits) / 2**31 - np.exp(x / 2.0 ** (31 - integer_bits))
    assert np.abs(error).max() < (1 / 8) ** 5 / math.factorial(5)
    assert fp.exp_of_negative(0, integer_bits) == 2**31 - 1


def test_reciprocal_is_within_eight_units_of_the_last_place(rng):
    x = [value for value in EDGES if value > 0] + rng.integers(1, 2**31, 2000).tolist()
    for value, inverse, headroom in zip(x, *(a.tolist() for a in fp.reciprocal(x)), strict=True):
        assert headroom == 32 - value.bit_length()
        assert abs(inverse - Fraction(2 ** (62 - headroom), value)) <= 8
