"""Each rounding rule, against its definition on fractions."""

from fractions import Fraction

import numpy as np
import pytest
from support.exact import EDGES, nearest_away, nearest_float, nearest_up

from zeropoint import Activation, Element, Quantization, Rounding, UnsupportedModel
from zeropoint.arithmetic import Requantizer, Rescale


def wrapped(x):
    return (x + 2**31) % 2**32 - 2**31


def by_definition(x, real, multiplier, shift, rounding):
    match rounding:
        case Rounding.DOUBLE:
            product = nearest_up(Fraction(wrapped(x * 2 ** max(shift, 0)) * multiplier, 2**31))
            return nearest_away(Fraction(product, 2 ** max(-shift, 0)))
        case Rounding.SINGLE:
            return wrapped(nearest_up(Fraction(x * multiplier, 2 ** (31 - shift))))
        case Rounding.FLOAT64:
            rounded = nearest_away(nearest_float(x * Fraction(real), 53))
        case Rounding.FLOAT32:
            rounded = round(nearest_float(nearest_float(x, 24) * nearest_float(real, 24), 24))
    return max(min(rounded, 2**31 - 1), -(2**31))


@pytest.mark.parametrize("rounding", Rounding)
def test_a_rule_equals_its_definition(rounding, rng):
    reals = [2.0**power for power in (-33, -32, -31, -9, -2, -1, 0, 1, 29)] + [0.1, 1 / 3, 0.75, 1 - 2**-33, 1.5]
    for real in reals + (2 ** rng.uniform(-24, 4, 12)).tolist():
        near_ties = [int((steps + 0.5) / real) + step for steps in range(-8, 8) for step in (-1, 0, 1)]
        x = EDGES + [value for value in near_ties if abs(value) < 2**31]
        rescale = Rescale.of(real, rounding)
        fixed = int(rescale.multiplier), int(rescale.shift)
        assert rescale(x).tolist() == [by_definition(value, real, *fixed, rounding) for value in x], real


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        (Rounding.DOUBLE, [-2, -1, -1, 1, 1, 2, 2, 3]),
        (Rounding.SINGLE, [-1, -1, 0, 0, 1, 1, 2, 3]),
        (Rounding.FLOAT64, [-2, -1, -1, 0, 1, 1, 2, 3]),
        (Rounding.FLOAT32, [-2, -1, 0, 0, 0, 1, 2, 2]),
    ],
)
def test_the_rules_differ_on_a_quarter(rounding, expected):
    assert Rescale.of(0.25, rounding)([-6, -5, -2, 1, 2, 5, 6, 10]).tolist() == expected


def test_values_from_bug_reports():
    """tensorflow/tensorflow#25087 and #102943"""
    assert Rescale.fixed(1583594044, -9, Rounding.DOUBLE)(7984) == 12
    assert Rescale.fixed(1583594044, -9, Rounding.SINGLE)(7984) == 11
    output = Element(np.int8, Quantization(1.0, -126))
    assert Requantizer(Rescale.fixed(1527099593, -6, Rounding.DOUBLE), output)(585) == -119


def test_a_product_of_scales_is_formed_in_the_precision_of_the_rule():
    a, b, output = (Fraction(float(np.float32(scale))) for scale in (0.1, 0.7, 0.3))
    for rounding, bits in [(Rounding.DOUBLE, 53), (Rounding.FLOAT32, 24)]:
        real = Rescale.of_product(float(a), float(b), float(output), rounding).real
        assert float(real) == nearest_float(nearest_float(a * b, bits) / output, bits)


@pytest.mark.parametrize("rounding", Rounding)
def test_parameters_lie_along_the_last_axis(rounding):
    rescale = Rescale.of([0.5, 3, 0.125], rounding)
    assert rescale([[16], [-32]]).tolist() == [[8, 48, 2], [-16, -96, -4]]
    assert rescale.channels(slice(1, 3))([16]).tolist() == [48, 2]


@pytest.mark.parametrize("real", [2.0**30, np.inf, np.nan])
def test_a_multiplier_that_is_too_large_is_refused(real):
    with pytest.raises(UnsupportedModel, match=r"limit is 2\^30"):
        Rescale.of([1, real], Rounding.DOUBLE)


def test_a_requantizer_wraps_its_accumulator_and_clamps_its_result():
    output = Element(np.uint8, Quantization(0.1, 100))
    requantize = Requantizer(Rescale.of(0.5, Rounding.DOUBLE), output, Activation.RELU6)
    assert requantize.bounds == (100, 160)
    result = requantize([-2, 2, 120, 122, 2**31 - 1, 2**31, 2**32 + 8])
    assert (result.dtype, result.tolist()) == (np.uint8, [100, 101, 160, 160, 160, 100, 104])
