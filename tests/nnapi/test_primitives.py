"""The arithmetic that only NNAPI's operations use so far."""

import numpy as np
import pytest

from zeropoint.arithmetic.farmhash import fingerprint64
from zeropoint.arithmetic.inverse_sqrt import inverse_sqrt
from zeropoint.arithmetic.sigmoids import logistic_table, tanh_table

# From pyfarmhash 0.5.1, for the bytes 0, 1, 2... at a length in each of the hash's branches.
FINGERPRINTS = {
    0: 0x9AE16A3B2F90404F,
    3: 0x94A13D22E9EBA49A,
    7: 0xA2E0BFF20DB0A6A1,
    16: 0x0EFD25A0A34156D4,
    32: 0x1A9D8199972CDF49,
    64: 0xF58504BB53DECC4B,
    65: 0xC6A3282C3E793DBE,
    128: 0x1C484C95F0EA5DD3,
    200: 0x074C7FCC26D66FB3,
}


@pytest.mark.parametrize("size", FINGERPRINTS)
def test_fingerprint64(size):
    assert fingerprint64(bytes(range(size))) == FINGERPRINTS[size]


def test_inverse_sqrt_around_every_power_of_two():
    x = np.clip((1 << np.arange(32))[:, None] + np.arange(-2, 3), 1, 2**31 - 1)
    multiplier, shift = inverse_sqrt(x)
    assert multiplier.max() < 2**31 and shift.max() <= 0
    assert np.abs(multiplier * 2.0 ** (shift - 31) * np.sqrt(x) - 1).max() < 1e-4


@pytest.mark.parametrize("integer_bits", range(7))
def test_the_16_bit_sigmoids_are_as_close_as_13_fraction_bits_allow(integer_bits):
    x = np.arange(-(2**15), 2**15) * 2.0 ** (integer_bits - 15)
    assert np.abs(tanh_table(integer_bits) - 2**15 * np.tanh(x)).max() < 16
    assert np.abs(logistic_table(integer_bits) - 2**15 / (1 + np.exp(-x))).max() < 8
