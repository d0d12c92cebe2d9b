"""gemmlowp's logistic and tanh on 16-bit fixed point, as tables. Entry i is for the stored input i - 32768."""

import functools
import math

import numpy as np

from zeropoint.arithmetic.fixed_point import NEWTON_INTERCEPT, NEWTON_SLOPE, shift_right_away, to_fixed

_ONE = 2**15 - 1
_INPUTS = np.arange(-(2**15), 2**15)


def _narrow(word: int) -> int:
    """A 16-bit constant is the rounded top half of the 32-bit one."""
    return int(shift_right_away(word, 16))


def _multiply(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    """a * b / 2^15. Ties go up."""
    return _saturated((a * b + 2**14) >> 15)


def _saturated(x: np.ndarray) -> np.ndarray:
    return np.clip(x, -(2**15), _ONE)


def _exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """exp(x) in Q0.15 for x <= 0, by the method of `fixed_point.exp_of_negative`. Below -32 it is 0."""
    fraction_bits = 15 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    part = (x & (quarter - 1)) - quarter

    t = (part << integer_bits) + (1 << 12)
    square = _multiply(t, t)
    higher = shift_right_away(_multiply(square, square), 2) + _multiply(square, t)
    series = shift_right_away(_multiply(higher, _narrow(to_fixed(1 / 3, 31))) + square, 1)
    centre = _narrow(to_fixed(math.exp(-1 / 8), 31))
    result = _saturated(centre + _multiply(t + series, centre))

    for power in range(-2, min(integer_bits, 5)):
        scaled = _multiply(result, _narrow(to_fixed(math.exp(-(2.0**power)), 31)))
        result = np.where((part - x) & (1 << (fraction_bits + power)), scaled, result)
    return np.where(x == 0, _ONE, np.where(x < -32 << fraction_bits, 0, result))


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """2 / (1 + x) in Q2.13, for x in Q0.15, by three Newton steps."""
    half_denominator = (x + _ONE + 1) >> 1
    estimate = _narrow(NEWTON_INTERCEPT) + _multiply(half_denominator, _narrow(NEWTON_SLOPE))
    for _ in range(3):
        estimate = estimate + _saturated(_multiply(estimate, (1 << 13) - _multiply(half_denominator, estimate)) << 2)
    return estimate


def _table(values: np.ndarray) -> np.ndarray:
    table = values.astype(np.int16)
    table.flags.writeable = False
    return table


@functools.cache
def logistic_table(integer_bits: int) -> np.ndarray:
    """1 / (1 + exp(-x)) in Q0.15."""
    positive = _saturated(_two_over_one_plus(_exp_of_negative(-np.abs(_INPUTS), integer_bits)) << 1)
    return _table(np.select([_INPUTS > 0, _INPUTS < 0], [positive, _ONE - positive], 2**14))


@functools.cache
def tanh_table(integer_bits: int) -> np.ndarray:
    """tanh(x) in Q0.15. It is 2 / (1 + exp(-2x)) - 1, and one more integer bit doubles x."""
    ratio = _two_over_one_plus(_exp_of_negative(-np.abs(_INPUTS), integer_bits + 1))
    return _table(np.sign(_INPUTS) * _saturated((ratio - (1 << 13)) << 2))
