"""Cases that other runtimes got wrong, each reduced from the public bug report that it names."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.compare import assert_identical
from support.tflite_writer import SAME, VALID, Model, Operator, Tensor, constant, variable

import zeropoint
from zeropoint import Element, Quantization, ops
from zeropoint.errors import ModelWarning


def run(backend, name, inputs, output, **options):
    model = Model(Operator(name, inputs, [output], options))
    return zeropoint.load(bytes(model), **backend).run(*model.feeds)[0]


def window(padding, stride):
    return {"padding": padding, "stride_h": stride, "stride_w": stride}


def int8_output(scale=1.0, zero_point=0, shape=()):
    return Tensor("int8", shape, scale, zero_point)


def gradient_of_convolution(dy, kernel, height, width):
    """For one channel, SAME and stride 2: each output hands its value back to the inputs under its window."""
    top, left = (max((dy.shape[a] - 1) * 2 + kernel.shape[a] - n, 0) // 2 for a, n in enumerate((height, width)))
    dx = np.zeros((height, width), int)
    for p, q, i, j in np.ndindex(*dy.shape, *kernel.shape):
        if 0 <= (row := 2 * p + i - top) < height and 0 <= (column := 2 * q + j - left) < width:
            dx[row, column] += dy[p, q] * kernel[i, j]
    return dx


def test_transposed_convolution_pads_height_and_width_separately(backend, rng):
    """tensorflow/tensorflow#24151. The targets get each height and each width once."""
    sizes = [(rows, columns) for rows in range(1, 11) for columns in range(1, 11)]
    if backend.get("backend") != "reference":
        sizes = [(rows, 11 - rows) for rows in range(1, 11)]
    for size in sizes:
        dy, kernel = rng.integers(-2, 3, (4, 3)), rng.integers(-2, 3, size)
        weights, x = constant(kernel[None, :, :, None], "int8", 1.0), variable(dy[None, :, :, None], "int8", 1.0)
        y = run(backend, "TRANSPOSE_CONV", [constant([1, 7, 6, 1]), weights, x], int8_output(), **window(SAME, 2))
        assert_identical(y[0, :, :, 0], gradient_of_convolution(dy, kernel, 7, 6).astype(np.int8), f"kernel {size}")


def test_transposed_convolution_with_zero_weights_gives_the_bias(backend, rng):
    """openvinotoolkit/openvino#34101"""
    x = variable(rng.integers(-128, 128, (1, 3, 3, 4)), "int8", 0.5, 7)
    weights, bias = constant(np.zeros((3, 2, 2, 4)), "int8", 0.5), constant([40, -80, 0], "int32", 0.25)
    inputs = [constant([1, 9, 9, 3]), weights, x, bias]
    y = run(backend, "TRANSPOSE_CONV", inputs, int8_output(1.0, -5), **window(SAME, 3))
    assert_identical(y, np.full((1, 9, 9, 3), [5, -25, -5], np.int8))


@pytest.mark.parametrize("overlaps", [[1, 2, 1, 2, 1, 2, 1], [1, 1, 2, 1, 2, 1, 2, 1]], ids=["7x7", "8x8"])
def test_the_shape_operand_decides_the_size_of_a_transposed_convolution(overlaps, backend):
    """opencv/opencv#29046"""
    x, weights = variable(np.ones((1, 4, 4, 1)), "int8", 1.0), constant(np.ones((1, 3, 3, 1)), "int8", 1.0)
    inputs = [constant([1, len(overlaps), len(overlaps), 1]), weights, x]
    y = run(backend, "TRANSPOSE_CONV", inputs, int8_output(shape=(1, 9, 9, 1)), **window(SAME, 2))
    assert_identical(y, np.outer(overlaps, overlaps).astype(np.int8)[None, :, :, None])


def test_space_to_batch_infers_its_shape_with_a_dynamic_batch(backend):
    """tensorflow/tflite-micro#3185"""
    x = variable(np.arange(64).reshape(1, 8, 8, 1), "int8", 1.0, signature=(-1, 8, 8, 1))
    inputs = [x, constant([2, 2]), constant([[0, 0], [0, 0]])]
    y = run(backend, "SPACE_TO_BATCH_ND", inputs, int8_output(shape=(1, 4, 4, 1)))
    assert_identical(y, np.concatenate([x.data[:, i::2, j::2] for i in (0, 1) for j in (0, 1)]))


def test_reflection_reaches_at_most_one_less_than_the_size(backend):
    """tensorflow/tensorflow#62585"""
    x = variable([[1, 2], [3, 4]], "int8", 1.0)
    with pytest.raises(zeropoint.InvalidModel, match=r"MIRROR_PAD.*size 2, so it can be mirrored by at most 1, not 2"):
        run(backend, "MIRROR_PAD", [x, constant([[2, 2], [2, 2]])], x.like(), mode=0)
    y = run(backend, "MIRROR_PAD", [x, constant([[1, 0], [1, 1]])], x.like(), mode=0)
    assert y.tolist() == [[4, 3, 4, 3], [2, 1, 2, 1], [4, 3, 4, 3]]


@pytest.mark.parametrize(
    ("dtype", "values", "average"),
    [("int16", np.full((17, 17), 32767), 32767), ("int8", np.array([[1, 2]]), 2), ("int8", np.array([[-1, -2]]), -2)],
)
def test_an_average_neither_overflows_nor_rounds_towards_zero(dtype, values, average, backend):
    """apache/tvm#20298"""
    x, (rows, columns) = variable(values[None, :, :, None], dtype, 1.0), values.shape
    y = run(backend, "AVERAGE_POOL_2D", [x], x.like(), filter_h=rows, filter_w=columns, **window(VALID, 1))
    assert y.tolist() == [[[[average]]]]


@pytest.mark.parametrize(("dtype", "weights_zero"), [("int8", 0), ("uint8", 120)])
@pytest.mark.parametrize(("name", "filters"), [("CONV_2D", 3), ("DEPTHWISE_CONV_2D", 1)])
def test_a_convolution_pads_with_the_zero_point(name, filters, dtype, weights_zero, backend, rng):
    """apache/tvm#4807"""
    x = variable(np.full((1, 5, 5, 3), 77), dtype, 0.5, 77)
    weights = constant(rng.integers(1, 120, (filters, 3, 3, 3)), dtype, 0.5, weights_zero)
    bias = constant([40, -80, 0], "int32", 0.25)
    y = run(backend, name, [x, weights, bias], Tensor(dtype, (), 1.0, 50), **window(SAME, 1))
    assert_identical(y, np.full((1, 5, 5, 3), [60, 30, 50], dtype))


@pytest.mark.parametrize(("taps", "expected"), [([1, 10], [21, 32, 43, 4]), ([1, 2, 4, 8], [34, 49, 24, 11])])
def test_the_extra_padding_of_an_even_kernel_goes_at_the_end(taps, expected, backend):
    """pytorch/executorch#20558"""
    x = variable(np.reshape([1, 2, 3, 4], (1, 1, 4, 1)), "int8", 1.0)
    inputs = [x, constant(np.reshape(taps, (1, 1, -1, 1)), "int8", 1.0), constant([0], "int32", 1.0)]
    assert run(backend, "CONV_2D", inputs, int8_output(), **window(SAME, 1)).ravel().tolist() == expected


@pytest.mark.parametrize(("op", "pixel"), [(ops.FullyConnected, ()), (ops.Conv2D, (1, 1))])
def test_a_pair_of_products_does_not_saturate(op, pixel, backend):
    """microsoft/onnxruntime#16105. The bias brings each sum into the output's range, where every unit shows."""
    sums, unit = np.array([64770, -65280], np.int32), Quantization(1.0)
    builder = zeropoint.Builder()
    x = builder.input("x", (1, *pixel, 2), np.uint8, unit)
    weights = builder.constant(np.array([[127, 127], [-128, -128]], np.int8).reshape(2, *pixel, 2), unit)
    y = builder.apply(op(Element(np.int8, unit)), x, weights, builder.constant(7 - sums))
    (result,) = zeropoint.compile(builder.build(y), **backend).run(np.full(x.shape, 255, np.uint8))
    assert result.ravel().tolist() == [7, 7]


def test_a_dense_layer_uses_the_scale_of_each_row(backend):
    """tensorflow/tflite-micro#2602"""
    inputs = [variable([[4, 6]], "int8", 1.0), constant([[3, 8], [3, 8]], "int8", [1.0, 0.5])]
    assert run(backend, "FULLY_CONNECTED", inputs, int8_output()).tolist() == [[60, 30]]


def test_a_move_into_another_quantization_copies_the_bytes_and_warns(backend):
    x = variable([[1, 2, 3], [-4, 5, 127]], "int8", 0.5, 1)
    with pytest.warns(ModelWarning, match=r"operator 0 \(TRANSPOSE\) copies .*scale 0.5.* to .*scale 0.25"):
        y = run(backend, "TRANSPOSE", [x, constant([1, 0])], int8_output(0.25, -3))
    assert y.tolist() == [[1, -4], [2, 5], [3, 127]]


def test_a_thread_pool_gets_the_results_of_serial_calls(backend, rng):
    """tensorflow/tensorflow#54282"""
    x = Tensor("int8", (1, 32, 32, 16), 1.0)
    hidden, weights = int8_output(), constant(rng.integers(-127, 128, (16, 3, 3, 16)), "int8", 0.001)
    layers = [
        Operator("CONV_2D", [a, weights], [b], window(SAME, 1)) for a, b in [(x, hidden), (hidden, int8_output())]
    ]
    session = zeropoint.load(bytes(Model(*layers)), **backend)
    inputs = rng.integers(-128, 128, (48, *x.shape), np.int8)
    serial = [session.run(image)[0] for image in inputs]
    assert len({y.tobytes() for y in serial}) == len(inputs)
    with ThreadPoolExecutor(6) as pool:
        for (actual,), expected in zip(pool.map(session.run, inputs), serial, strict=True):
            assert_identical(actual, expected)


@pytest.mark.parametrize("length", [511, 512, 513, 1001, 4096, 5000, 9000])
def test_softmax_of_a_long_row_of_equal_values(length, backend):
    """LiteRT's reference aborts from 512 values up, and its sum overflows from 4096."""
    x = variable(np.full((1, length), 5), "int8", 0.1)
    y = run(backend, "SOFTMAX", [x], int8_output(1 / 256, -128), beta=1)
    assert set(y.ravel().tolist()) in {511: [{-127}], 512: [{-127}, {-128}]}.get(length, [{-128}])
    wide = run(backend, "SOFTMAX", [x], Tensor("int16", (), 1 / 65536, -32768), beta=1)
    assert set(wide.ravel().tolist()) == {round(65536 / length) - 32768}
