"""The QDQ form, against the operator form that defines it."""

import numpy as np
import pytest
from support.compare import assert_identical
from support.onnx_operators import affine, convolution, factors, operand, values
from support.onnx_oracle import onnxruntime_outputs
from support.onnx_writer import MICROSOFT, Model

import zeropoint
from zeropoint import ops
from zeropoint.passes import optimize

ONE, BYTE = np.float32(1), np.dtype(np.uint8)


def real(model, *triple, axis=0):
    return model.node("DequantizeLinear", *triple, axis=axis)


def assert_same(model, qdq, expected, is_on_integers=True):
    """`qdq` in zeropoint against `expected` in onnxruntime."""
    data = model.bytes(qdq, expected)
    session = zeropoint.load(data, backend="reference")
    assert_identical(session.run(model.feeds)[0], onnxruntime_outputs(data, model.feeds)[1])
    products = [node for node in session.graph.nodes if node.macs]
    assert is_on_integers == all(node.inputs[0].element.is_quantized for node in products)
    return session


@pytest.mark.parametrize("trial", range(6))
def test_conv_is_qlinear_conv(trial, rng):
    model = Model()
    (x, w, bias, attributes), output = convolution(model, rng, BYTE), affine(rng, BYTE, 0.2)
    y = model.node("Conv", real(model, *x), real(model, *w), real(model, bias, x[1] * w[1]), **attributes)
    expected = model.node("QLinearConv", *x, *w, *output, bias, **attributes)
    session = assert_same(model, model.node("QuantizeLinear", y, *output), expected)
    assert y not in session.trace(model.feeds)


@pytest.mark.parametrize("trial", range(4))
def test_matmul_is_qlinear_matmul(trial, rng):
    model = Model()
    (a, b), output = factors(model, rng, BYTE), affine(rng, BYTE, 0.2)
    y = model.node("QuantizeLinear", model.node("MatMul", real(model, *a), real(model, *b, axis=-1)), *output)
    assert_same(model, y, model.node("QLinearMatMul", *a, *b, *output))


def test_gemm_is_qgemm(rng):
    model, bias, output = Model(), rng.integers(-999, 999, 30, np.int32), affine(rng, BYTE, 0.2)
    a, b = operand(model, rng, BYTE, (40, 9)), (values(rng, np.int8, 30, 9), *affine(rng, np.dtype("int8"), 0.01, 30))
    y = model.node("Gemm", real(model, *a), real(model, *b), real(model, bias, a[1] * b[1]), transB=1)
    expected = model.node(f"{MICROSOFT}.QGemm", *a, *b, bias, *output, transB=1)
    assert_same(model, model.node("QuantizeLinear", y, *output), expected)


@pytest.mark.parametrize(
    ("name", "count", "attributes"),
    [
        ("Add", 2, {}),
        ("Mul", 2, {}),
        ("Sigmoid", 1, {}),
        ("LeakyRelu", 1, {"alpha": 0.5}),
        ("Softmax", 1, {"axis": 1}),
        ("AveragePool", 1, {"kernel_shape": [2, 2]}),
        ("GlobalAveragePool", 1, {}),
    ],
)
def test_other_operators_are_their_qlinear_twins(name, count, attributes, rng):
    model, output = Model(), (np.float32(0.02), np.uint8(101))
    inputs = [operand(model, rng, BYTE, (50, 9, 2, 3)) for _ in range(count)]
    y = model.node("QuantizeLinear", model.node(name, *(real(model, *x) for x in inputs), **attributes), *output)
    attributes = attributes | ({"opset": 13} if name == "Softmax" else {})
    assert_same(model, y, model.node(f"{MICROSOFT}.QLinear{name}", *sum(inputs, ()), *output, **attributes))


def test_a_clip_before_the_quantization_clamps_the_bytes(rng):
    model, output = Model(), (np.float32(0.25), np.uint8(100))
    x, w, _, attributes = convolution(model, rng, BYTE)
    y = model.node("Relu", model.node("Conv", real(model, *x), real(model, *w), **attributes))
    y = model.node("QuantizeLinear", model.node("Clip", y, np.float32(-1), np.float32(6)), *output)
    plain = model.node("QLinearConv", *x, *w, *output, **attributes)
    assert_same(model, y, model.node("Clip", plain, np.uint8(100), np.uint8(124)))


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("bias_kind", ["float", "another scale"])
def test_a_bias_that_is_not_in_units_of_the_sums_is_added_in_floats(kind, bias_kind, rng):
    """With scales that are powers of two, the float operator is exact, so it can be the oracle."""
    model, half = Model(), np.float32(0.5)
    x = real(model, model.input(values(rng, BYTE, 1, 4, 5, 6)), half, np.uint8(99))
    w = real(model, values(rng, np.int8, 4, 4, 3, 2), np.float32([1, 2, 4, 8]) / 64, axis=int(kind != "Conv"))
    bias = np.float32([1, -2, 30.25, 4]) if bias_kind == "float" else real(model, np.int32([9, -99, 40, 7]), half)
    y = model.node("QuantizeLinear", model.node(kind, x, w, bias, strides=[2, 1]), np.float32(8), np.uint8(128))
    assert_same(model, y, y)


def test_weights_with_scales_along_the_inputs_stay_floats(rng):
    model = Model()
    a = real(model, model.input(values(rng, BYTE, 3, 4)), ONE, np.uint8(128))
    y = model.node("MatMul", a, real(model, values(rng, np.int8, 4, 4), np.float32([1, 2, 4, 8]), axis=0))
    y = model.node("QuantizeLinear", y, np.float32(512), np.uint8(128))
    assert_same(model, y, y, is_on_integers=False)


def test_moves_stay_on_the_bytes(rng):
    model = Model()
    x = operand(model, rng, BYTE, (1, 3, 8, 8))
    y = model.node("MaxPool", model.node("Pad", real(model, *x), np.array([0, 0, 1, 1] * 2)), kernel_shape=[2, 2])
    y = model.node("QuantizeLinear", model.node("Flatten", model.node("Concat", y, y, axis=1)), *x[1:])
    graph = optimize(assert_same(model, y, y).graph)
    assert not any(isinstance(node.op, ops.Dequantize) or node.output.element.is_float for node in graph.nodes)


def test_alpha_does_not_scale_the_bias_of_a_gemm(backend):
    """microsoft/onnxruntime#28130"""
    model = Model()
    x, w, bias = (real(model, v, ONE) for v in (model.input(np.uint8([[2]])), np.int8([[3]]), np.int32([10])))
    model.node("QuantizeLinear", model.node("Gemm", x, w, bias, alpha=2.0), ONE, np.uint8(0))
    assert_identical(*zeropoint.load(model.bytes(), **backend).run(model.feeds), np.uint8([[22]]))


def test_the_output_type_may_be_an_attribute(rng):
    model, int8 = Model(opset=21), np.dtype(np.int8)
    (a, b), step = factors(model, rng, int8), np.float32(0.4)
    y = model.node("MatMul", real(model, *a), real(model, *b, axis=-1))
    quantized = model.node("QuantizeLinear", y, step, output_dtype=model.onnx.TensorProto.INT8)
    session = assert_same(model, quantized, model.node("QLinearMatMul", *a, *b, step, np.int8(0)))
    assert y not in session.trace(model.feeds)
