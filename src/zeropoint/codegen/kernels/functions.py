"""Transcendental functions in plain IEEE arithmetic, so that every target gives the same bits."""

import math

from zeropoint.codegen.dsl import F32, F64, I64, Val

_ROUNDER = 1.5 * 2.0**52  # Adding it leaves a float64's nearest integer in the low bits.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")  # Short enough for its product with an exponent to be exact.
_LN2_LOW = 1.9082149292705877e-10


def exp64(x: Val) -> Val:
    """exp(x) for float64, within an ulp or two. x is clamped to +-700, far beyond float32's range."""
    x = x.clamp(-700, 700)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = x.function.literal(x.type, 1 / math.factorial(13))
    for order in range(12, -1, -1):
        series = series * rest + 1 / math.factorial(order)
    return series * ((shifted.view(I64) + 1023) << 52).view(F64)


def exp32(x: Val) -> Val:
    return exp64(x.to(F64)).to(F32)
