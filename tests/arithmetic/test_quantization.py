"""Quantization parameters, and conversions between stored and real values."""

from fractions import Fraction

import numpy as np
import pytest
from support.exact import nearest_away, nearest_float

from zeropoint import Activation, Element, InvalidModel, Quantization

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("scale", [0.1, 0.25, 1 / 255, 3.7])
def test_quantize_divides_in_float32_and_rounds_away(scale):
    element = Element(np.int8, Quantization(scale, -7))
    ties = ((np.arange(-140, 140) + 0.5) * element.scale).astype(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))])
    steps = [nearest_away(nearest_float(Fraction(real) / Fraction(element.scale), 24)) for real in x.tolist()]
    assert element.quantize(x).tolist() == [max(min(step - 7, 127), -128) for step in steps]


def test_quantize_gives_every_float_a_result():
    element = Element(np.uint8, Quantization(1e-20, 9))
    assert element.quantize([np.inf, -np.inf, np.nan, 3e38, -0.0]).tolist() == [255, 0, 9, 255, 9]


def test_dequantize_rounds_once():
    element = Element(np.int16, Quantization(0.1, -32768))
    stored = np.array([-32768, -32767, -1, 0, 3, 12345, 32767], np.int16)
    expected = [nearest_float(Fraction(element.scale) * (value + 32768), 24) for value in stored.tolist()]
    assert element.dequantize(stored).tolist() == expected


def test_parameters_lie_along_their_axis():
    element = Element(np.int8, Quantization([1, 0.5], [0, 10], axis=1))
    stored = element.quantize(np.full((1, 2, 2), 3))
    assert stored.tolist() == [[[3, 3], [16, 16]]]
    assert (element.dequantize(stored) == 3).all()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_saturate_around_every_power_of_two(dtype, source):
    powers = np.array([sign * 2.0**bits for bits in range(66) for sign in (1, -1)], source)
    x = np.concatenate([powers, np.nextafter(powers, source(0)), powers + source(0.5)])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert Element(dtype).saturate(x).tolist() == [max(min(int(value), high), low) for value in x.tolist()]
    assert Element(dtype).saturate(np.array([np.inf, -np.inf, np.nan], source)).tolist() == [high, low, 0]


@pytest.mark.parametrize(
    ("activation", "element", "bounds"),
    [
        (Activation.NONE, Element(np.int8, Quantization(0.1, 5)), (-128, 127)),
        (Activation.RELU, Element(np.int8, Quantization(0.1, 5)), (5, 127)),
        (Activation.RELU1, Element(np.int8, Quantization(2.0, 5)), (4, 6)),
        (Activation.RELU6, Element(np.uint8, Quantization(4.0, 5)), (5, 7)),
        (Activation.RELU6, Element(np.uint8, Quantization(1e-30, 5)), (5, 255)),
        (Activation.RELU6, Element(np.int32), (0, 6)),
        (Activation.NONE, Element(np.int64), (-(2**63), 2**63 - 1)),
        (Activation.RELU, Element(np.float32), (0, np.inf)),
        (Activation.FINITE, Element(np.float16), (-65504, 65504)),
        (Activation.FINITE_RELU, Element(np.float32), (0, 2**128 - 2**104)),
    ],
)
def test_activation_bounds(activation, element, bounds):
    assert activation.bounds(element) == bounds


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Quantization(0.0), "positive and finite"),
        (lambda: Quantization(1e-60), "positive and finite"),
        (lambda: Quantization(1e60), "positive and finite"),
        (lambda: Quantization(np.nan), "positive and finite"),
        (lambda: Quantization(1.0, 0.5), "must be an integer"),
        (lambda: Quantization([1, 2]), "need an axis"),
        (lambda: Quantization([1, 2], [0, 0, 0], axis=0), "2 scales come with 3 zero points"),
        (lambda: Element(np.uint8, Quantization(1.0, -1)), "outside uint8's range"),
        (lambda: Element(np.float32, Quantization(1.0)), "cannot be quantized"),
        (lambda: Element(np.complex128), "cannot hold complex128"),
    ],
)
def test_unusable_parameters_are_refused(make, cause):
    with pytest.raises(InvalidModel, match=cause):
        make()
