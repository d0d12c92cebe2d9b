"""What the vectors lack, against loops that follow the definitions cell by cell."""

import decimal
import math
from fractions import Fraction

import numpy as np
import pytest
from support.compare import assert_identical
from support.ngraph import Feeds

from zeropoint import ngraph as ng
from zeropoint import ops

# data, window, strides, filter dilation, padding below, padding above, data dilation
CONVOLUTIONS = {
    "strides": ((2, 3, 7, 8), (3, 2), (2, 3), (1, 1), (1, 0), (0, 2), (1, 1)),
    "filter dilation": ((1, 19, 7, 6), (2, 3), (1, 1), (3, 2), (0, 1), (2, 1), (1, 1)),
    "data dilation": ((2, 2, 3, 4), (3, 3), (1, 2), (1, 1), (2, 0), (1, 3), (2, 3)),
    "negative padding": ((1, 5, 7, 7), (2, 2), (1, 1), (1, 1), (-2, 1), (1, -3), (1, 1)),
    "cropped into the padding": ((1, 2, 3, 4), (1, 2), (1, 1), (1, 1), (-4, 0), (3, 0), (1, 1)),
    "everything": ((3, 4, 5, 4), (2, 3), (3, 2), (2, 2), (-1, 4), (2, -1), (3, 2)),
    "1-D": ((2, 3, 11), (4,), (2,), (2,), (3,), (-1,), (2,)),
    "3-D": ((2, 3, 5, 4, 4), (2, 3, 2), (2, 1, 2), (2, 1, 1), (1, 1, 0), (2, 0, 1), (1, 1, 1)),
    "3-D dilated": ((1, 2, 3, 2, 3), (3, 1, 2), (1, 1, 1), (1, 1, 2), (-1, 0, 1), (1, 0, 0), (2, 2, 1)),
    "4-D": ((1, 2, 3, 3, 2, 3), (2, 2, 1, 2), (1, 2, 1, 1), (1, 1, 1, 1), (0, 1, 0, 0), (1, 0, 0, 1), (1, 1, 1, 1)),
}
# data, window, strides, padding below, padding above
POOLS = {
    "padded": ((2, 19, 5, 6), (3, 2), (2, 1), (1, 0), (2, 1)),
    "strided": ((1, 3, 8, 7), (2, 2), (3, 2), (0, 0), (0, 0)),
    "1-D": ((2, 2, 9), (4,), (2,), (2,), (1,)),
    "3-D": ((2, 3, 4, 5, 3), (2, 3, 2), (1, 2, 1), (1, 1, 0), (0, 2, 1)),
    "4-D": ((1, 2, 3, 3, 4, 3), (2, 1, 2, 2), (1, 2, 2, 1), (0, 0, 1, 0), (1, 0, 0, 1)),
}
OUTPUTS = 5


def random(rng, dtype, shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def windows(space, window, strides, dilation, below, above, data_dilation):
    """The output's size, and for each of its cells the (tap, cell of the data) pairs that miss padding and gaps."""
    axes = list(zip(space, window, strides, dilation, below, above, data_dilation, strict=True))
    size = tuple(len(range(0, lo + (n - 1) * dd + 1 + hi - (k - 1) * d, s)) for n, k, s, d, lo, hi, dd in axes)
    seen = {}
    for cell in np.ndindex(size):
        seen[cell] = []
        for tap in np.ndindex(window):
            at = [
                Fraction(o * s + t * d - lo, dd) for o, t, (_, _, s, d, lo, _, dd) in zip(cell, tap, axes, strict=True)
            ]
            if all(p.denominator == 1 and 0 <= p < n for p, n in zip(at, space, strict=True)):
                seen[cell].append((tap, tuple(map(int, at))))
    return size, seen


def naive_sums(x, w, movement, x_zero=0, w_zero=0):
    size, seen = windows(x.shape[2:], w.shape[2:], *movement)
    sums = np.zeros((len(x), len(w), *size), np.int64)
    for cell, pairs in seen.items():
        for tap, source in pairs:
            sums[:, :, *cell] += (x[:, :, *source].astype(int) - x_zero) @ (w[:, :, *tap].astype(int) - w_zero).T
    return sums


def saturated(real, dtype, zero_point=0):
    return np.clip(np.rint(real).astype(np.int64) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def per_channel(values, like):
    return values.reshape(-1, *[1] * (like.ndim - 2))


def scale_for(sums):
    """One that clamps some results, but few."""
    return np.float32([150 / max(np.abs(sums).max(), 150)])


def operands(rng, geometry, data_type=ng.u8, filter_type=ng.i8):
    shape, window, *movement = CONVOLUTIONS[geometry]
    return random(rng, data_type, shape), random(rng, filter_type, (OUTPUTS, shape[1], *window)), movement


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "parameters"])
@pytest.mark.parametrize("geometry", CONVOLUTIONS)
def test_convolution_with_bias(backend, rng, geometry, constant):
    (x, w, movement), feeds = operands(rng, geometry), Feeds()
    bias = rng.integers(-5000, 5000, OUTPUTS, np.int32)
    sums = naive_sums(x, w, movement)
    sums += per_channel(bias, sums)
    scale = scale_for(sums)
    node = ng.QuantizedConvolutionBias(
        feeds.node(x), feeds.node(w, constant), feeds.node(bias, constant), *movement, feeds.node(scale, constant)
    )
    assert_identical(feeds.run(backend, node), saturated(sums.astype(np.float32) * scale, ng.i8))


@pytest.mark.parametrize(
    ("geometry", "types", "constants"),
    [
        ("everything", (ng.u8, ng.u8, ng.u8), "xwys"),
        ("everything", (ng.i8, ng.i8, ng.i8), ""),
        ("3-D", (ng.u8, ng.i8, ng.i32), "xwys"),
        ("3-D dilated", (ng.i8, ng.u8, ng.u8), "xwys"),
        ("3-D dilated", (ng.u8, ng.u8, ng.i8), "ws"),
        ("data dilation", (ng.i8, ng.u8, ng.u8), "xys"),
        ("1-D", (ng.u8, ng.i8, ng.u8), "xws"),
    ],
)
def test_convolution_with_zero_points(backend, rng, geometry, types, constants):
    (x, w, movement), feeds = operands(rng, geometry, *types[:2]), Feeds()
    zeros = [np.array(rng.integers(60, 120), dtype) for dtype in types]
    sums = naive_sums(x, w, movement, int(zeros[0]), int(zeros[1]))
    scales = [np.float32(0.37), np.float32(0.011), np.float32(0.004 / scale_for(sums)[0])]
    nodes = []
    for scale, zero, letter in zip(scales, zeros, "xwy", strict=True):
        nodes += [feeds.node(scale, "s" in constants), feeds.node(zero, letter in constants)]
    node = ng.QuantizedConvolution(feeds.node(x), feeds.node(w), *movement, *nodes, types[2])
    expected = saturated(sums.astype(np.float32) * (scales[0] * scales[1] / scales[2]), types[2], int(zeros[2]))
    assert_identical(feeds.run(backend, node), expected)


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "parameters"])
@pytest.mark.parametrize("factors", [[0.5, 1, 2, 0.25, 3], [1, -1, 0, 1e12, 1]], ids=["positive", "any"])
def test_a_scale_for_each_output_channel(backend, rng, factors, constant):
    (x, w, movement), feeds = operands(rng, "strides"), Feeds()
    sums = naive_sums(x, w, movement)
    scales = scale_for(sums) * np.float32(factors)
    node = ng.QuantizedConvolutionRelu(feeds.node(x), feeds.node(w), *movement, feeds.node(scales, constant))
    assert_identical(feeds.run(backend, node), saturated(sums.astype(np.float32) * per_channel(scales, sums), ng.u8))


@pytest.mark.parametrize(
    ("op", "sum_type", "relu", "output_type"),
    [
        (ng.QuantizedConvolutionBiasAdd, ng.u8, True, ng.u8),
        (ng.QuantizedConvolutionBiasAdd, ng.u8, False, ng.i8),
        (ng.QuantizedConvolutionBiasSignedAdd, ng.i8, True, ng.i8),
        (ng.QuantizedConvolutionBiasSignedAdd, ng.i8, False, ng.i8),
    ],
)
def test_convolution_with_a_sum(backend, rng, op, sum_type, relu, output_type):
    (x, w, movement), feeds = operands(rng, "strides"), Feeds()
    bias = rng.integers(-5000, 5000, OUTPUTS, np.int32)
    sums = naive_sums(x, w, movement)
    addend, scale, sum_scale = random(rng, sum_type, sums.shape), scale_for(sums), np.float32([0.3])
    node = op(*map(feeds.node, (x, w, bias, addend)), *movement, feeds.node(scale, True), feeds.node(sum_scale), relu)
    real = (sums + per_channel(bias, sums)).astype(np.float32) * scale + addend.astype(np.float32) * sum_scale
    assert_identical(feeds.run(backend, node), saturated(np.maximum(real, 0) if relu else real, output_type))


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "parameters"])
def test_ties_go_to_even_before_the_zero_point_is_added(backend, constant):
    feeds = Feeds()
    affine = [np.float32(0.5), np.int8(0), np.float32(1), np.int8(0), np.float32(1), np.int8(1)]
    x, w = feeds.node(np.int8([[1], [3], [5], [-1], [-3]])), feeds.node(np.int8([[1]]))
    node = ng.QuantizedDot(x, w, 1, *(feeds.node(value, constant) for value in affine), ng.i8)
    assert feeds.run(backend, node).ravel().tolist() == [1, 3, 3, 1, -1]


@pytest.mark.parametrize(
    ("left", "right", "count"), [((7, 33), (33, 18), 1), ((2, 3, 4, 5), (4, 5, 2), 2), ((3,), (4,), 0), ((9,), (9,), 1)]
)
def test_dot(backend, rng, left, right, count):
    x, w, feeds = random(rng, ng.u8, left), random(rng, ng.i8, right), Feeds()
    affine = [np.float32(0.5), np.uint8(120), np.float32(3), np.int8(-4), np.float32(7), np.int32(-9)]
    node = ng.QuantizedDot(feeds.node(x), feeds.node(w), count, *map(feeds.node, affine), ng.i32)
    sums = np.tensordot(x.astype(int) - 120, w.astype(int) + 4, count)
    expected = saturated(sums.astype(np.float32) * (np.float32(1.5) / np.float32(7)), ng.i32, -9)
    assert_identical(feeds.run(backend, node), np.asarray(expected))


def naive_pool(x, summarize, window, strides, below, above):
    ones = (1,) * len(window)
    size, seen = windows(x.shape[2:], window, strides, ones, below, above, ones)
    y = np.empty((*x.shape[:2], *size), x.dtype)
    for batch, channel, *cell in np.ndindex(y.shape):
        y[batch, channel, *cell] = summarize([int(x[batch, channel, *source]) for _, source in seen[tuple(cell)]])
    return y


@pytest.mark.parametrize("dtype", [ng.u8, ng.i8])
@pytest.mark.parametrize(
    "geometry", [*POOLS.values(), ((1, 2, 3, 3), (2, 1), (1, 1), (3, 0), (0, 1))], ids=[*POOLS, "outside"]
)
def test_max_pool(backend, rng, geometry, dtype):
    (shape, *movement), feeds = geometry, Feeds()
    x = random(rng, dtype, shape)
    expected = naive_pool(x, lambda cells: max(cells, default=np.iinfo(dtype).min), *movement)
    assert_identical(feeds.run(backend, ng.QuantizedMaxPool(feeds.node(x), *movement)), expected)


@pytest.mark.parametrize(("dtype", "include_padding"), [(ng.u8, False), (ng.i8, False), (ng.i8, True)])
@pytest.mark.parametrize("geometry", POOLS)
def test_average_pool(backend, rng, geometry, dtype, include_padding):
    (shape, *movement), feeds = POOLS[geometry], Feeds()
    x = random(rng, dtype, shape)
    whole = math.prod(movement[0])
    expected = naive_pool(x, lambda c: round(Fraction(sum(c), whole if include_padding else len(c))), *movement)
    assert_identical(feeds.run(backend, ng.QuantizedAvgPool(feeds.node(x), *movement, include_padding)), expected)


def naive_round(value, mode):
    up, down = (decimal.ROUND_HALF_UP, decimal.ROUND_HALF_DOWN)[:: 1 if value > 0 else -1]
    rule = {
        "ROUND_NEAREST_TOWARD_INFINITY": decimal.ROUND_HALF_UP,
        "ROUND_NEAREST_TOWARD_ZERO": decimal.ROUND_HALF_DOWN,
        "ROUND_NEAREST_UPWARD": up,
        "ROUND_NEAREST_DOWNWARD": down,
        "ROUND_NEAREST_TOWARD_EVEN": decimal.ROUND_HALF_EVEN,
        "ROUND_TOWARD_INFINITY": decimal.ROUND_UP,
        "ROUND_TOWARD_ZERO": decimal.ROUND_DOWN,
        "ROUND_UP": decimal.ROUND_CEILING,
        "ROUND_DOWN": decimal.ROUND_FLOOR,
    }[mode.name]
    return int(decimal.Decimal(value).to_integral_value(rule))


@pytest.mark.parametrize("mode", ng.RoundMode)
def test_rounding_is_exact_on_both_sides_of_every_tie(backend, mode):
    marks = np.float32([*np.arange(0.5, 4, 0.5), 2**22 + 0.5, 2**23 + 1, 2**24 + 2, 2**31, 1e20])
    near = np.concatenate([marks, np.nextafter(marks, np.float32(0)), np.nextafter(marks, np.float32(np.inf))])
    x, feeds = np.concatenate([near, -near]), Feeds()
    node = ng.Quantize(feeds.node(x), feeds.node(np.float32(1)), feeds.node(np.int32(3)), ng.i32, [], mode)
    expected = [min(max(naive_round(value, mode) + 3, -(2**31)), 2**31 - 1) for value in x.tolist()]
    assert feeds.run(backend, node).tolist() == expected


def test_infinities_saturate_and_nan_becomes_the_zero_point(backend):
    feeds = Feeds()
    x = feeds.node(np.float32([np.inf, -np.inf, np.nan]))
    node = ng.Quantize(x, feeds.node(np.float32(2)), feeds.node(np.uint8(7)), ng.u8, [], ng.RoundMode.ROUND_UP)
    assert feeds.run(backend, node).tolist() == [255, 0, 7]


def test_quantize_and_dequantize_along_two_axes(backend, rng):
    x, feeds = rng.normal(0, 40, (3, 4, 5)).astype(np.float32), Feeds()
    scale, zero = rng.uniform(0.3, 2, (3, 5)).astype(np.float32), random(rng, ng.i8, (3, 5))
    both = feeds.node(scale), feeds.node(zero)
    stored = ng.Quantize(feeds.node(x), *both, ng.i8, {2, 0}, ng.RoundMode.ROUND_NEAREST_TOWARD_EVEN)
    steps = saturated(x / scale[:, None], ng.i8, zero[:, None]).astype(int) - zero[:, None]
    expected = steps.astype(np.float32) * scale[:, None]
    assert_identical(feeds.run(backend, ng.Dequantize(stored, *both, ng.f32, [0, 2])), expected)


def test_dequantizing_int32_does_not_wrap(backend):
    feeds = Feeds()
    node = ng.Dequantize(*map(feeds.node, (np.int32([2**31 - 1]), np.float32(1), np.int32(-(2**31)))), ng.f32, [])
    assert feeds.run(backend, node).tolist() == [2.0**32]


@pytest.mark.parametrize("constant", [True, False], ids=["constants", "parameters"])
def test_concatenation_rescales_to_the_widest_range(backend, constant):
    feeds = Feeds()
    inputs = [feeds.node(np.int8(values)) for values in ([1, 2, 6, -10, 127], [-128, 5])]
    mins, maxs = ([feeds.node(np.float32([v]), constant) for v in side] for side in ([0, -508], [127, 3]))
    assert feeds.run(backend, ng.QuantizedConcat(inputs, 0, mins, maxs)).tolist() == [0, 0, 2, -2, 32, -128, 5]


def test_fake_quantize_rounds_ties_away_and_survives_an_empty_range(backend):
    feeds = Feeds()
    arrays = [[-1, 0.5, 1.5, 2.5, 9]], 0, [[4], [0]], 10, 18
    node = ng.FakeQuantize(*(feeds.node(np.float32(array)) for array in arrays), 5)
    assert feeds.run(backend, node).tolist() == [[10, 12, 14, 16, 18], [10] * 5]


def test_constant_scales_make_one_fused_convolution(rng):
    x, w, movement = operands(rng, "strides")
    data = ng.Parameter(ng.u8, x.shape)
    node = ng.QuantizedConvolution(data, ng.Constant(ng.i8, w.shape, w), *movement, ng.Constant(ng.f32, [1], 0.01))
    kinds = [type(step.op) for step in ng.Function(node, [data]).graph.nodes]
    assert [kind for kind in kinds if kind not in (ops.Transpose, ops.Reinterpret)] == [ops.Conv2D]
