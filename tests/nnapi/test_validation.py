import json

import numpy as np
import pytest
from support.needs import shared
from support.nnapi import Typed, constant, floats, one_operation

from zeropoint import InvalidModel, nnapi
from zeropoint.frontends.nnapi.context import RULES

F32, I32, U8 = "TENSOR_FLOAT32", "TENSOR_INT32", "TENSOR_QUANT8_ASYMM"
PER_CHANNEL = "TENSOR_QUANT8_SYMM_PER_CHANNEL"


def test_every_operation_has_a_rule():
    index = json.loads(shared("conformance/nnapi/index.json").read_text())
    assert {*RULES, "IF", "WHILE"} == set(index["operations"])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["TENSOR_FLOAT64"], {}, "no operand type 'TENSOR_FLOAT64'"),
        (["SUBGRAPH"], {}, "needs a model"),
        (["INT32", [1]], {}, "is a scalar, but has dimensions"),
        ([F32, [-1]], {}, "none negative"),
        ([F32, 3], {}, "must be a list"),
        ([F32, [1], 0.5], {}, "scale of TENSOR_FLOAT32 must be 0"),
        ([U8, [1]], {}, "must be positive"),
        ([U8, [1], float("nan")], {}, "finite number"),
        ([U8, [1], 1.0, 256], {}, "outside uint8's range"),
        (["TENSOR_QUANT8_SYMM", [1], 1.0, 1], {}, "zero point of TENSOR_QUANT8_SYMM must be 0"),
        ([PER_CHANNEL, [2]], {}, "channel_scales and channel_dim go with"),
        ([PER_CHANNEL, [2]], {"channel_scales": [1.0], "channel_dim": 0}, "1 scales along axis 0 do not fit"),
        ([F32, [2, 3]], {"value": np.ones((3, 2))}, r"shape \[3, 2\] does not fit"),
        ([F32, [0]], {"value": [1.0]}, "must be known"),
        ([F32, [1]], {"value": ["1"]}, "must be numbers"),
        ([F32, [1]], {"value": [1.0], "omitted": True}, "cannot have a value"),
        ([U8, [1], 1.0], {"value": [256]}, "256 is not a value of"),
        (["INT32"], {"value": 1.5}, "1.5 is not a value of"),
        (["FLOAT16"], {"value": 1e6}, "is not a value of FLOAT16"),
    ],
)
def test_a_bad_operand_is_refused(arguments, options, message):
    with pytest.raises(InvalidModel, match=rf"^net, operand 0 \('x'\): .*{message}"):
        nnapi.Model("net").operand(*arguments, **options, name="x")


def quantized(*shape, scale=1.0):
    return Typed(U8, scale, 0, np.ones(shape, np.uint8))


INTS, IMAGE = np.ones(2, np.int32), floats(1, 4, 4, 2)
CONVOLUTION = [IMAGE, floats(1, 1, 1, 2), floats(1)]
BYTES_OUT = [Typed(U8, 1.0)]


@pytest.mark.parametrize(
    ("name", "arguments", "outputs", "message"),
    [
        ("GELU", [floats(1)], [F32], "no such operation"),
        ("CONV_2D", CONVOLUTION, [F32], r"3 input\(s\), but must have 7 or 8 or 10 or 11 or 13"),
        ("FLOOR", [floats(1)], [F32, F32], r"2 output\(s\), but must have 1"),
        ("FLOOR", [INTS], [I32], "input, operand 0: the type must be TENSOR_FLOAT32 or TENSOR_FLOAT16"),
        ("FLOOR", [None], [F32], "input, operand 0: it is required"),
        ("ADD", [floats(2), INTS, 0], [F32], "second, operand 1: the type must be TENSOR_FLOAT32, not TENSOR_INT32"),
        ("ADD", [floats(2), floats(2), 0], [I32], "output, operand 3: the type must be"),
        ("ADD", [floats(2), floats(3), 0], [F32], "do not broadcast"),
        ("ADD", [floats(1, 1, 1, 1, 1), floats(1), 0], [F32], "first, operand 0: the rank must be 1 to 4"),
        ("ADD", [floats(2), floats(2), 4], [F32], "activation, operand 2: it must be one of"),
        ("ADD", [INTS, INTS, 1], [I32], "TENSOR_INT32 takes no activation"),
        ("ELU", [np.ones(1, np.float16), 1.0], ["TENSOR_FLOAT16"], "alpha, operand 1: the type must be FLOAT16"),
        ("CAST", [np.ones(1, bool)], [F32], "the type must be"),
        ("RELU", [quantized(1, scale=2)], BYTES_OUT, "output, operand 1: the scale and zero point must be 2 and 0"),
        ("TANH", [quantized(1)], BYTES_OUT, "must be 0.0078125 and 128"),
        ("SOFTMAX", [floats(2), 0.0], [F32], "beta, operand 1: it must be positive"),
        ("SOFTMAX", [floats(2), 1.0, 1], [F32], "axis, operand 2: axis 1 does not exist"),
        ("CONV_2D", [*CONVOLUTION, 3, 1, 1, 0], [F32], "padding scheme, operand 3"),
        ("CONV_2D", [*CONVOLUTION, 1, 0, 1, 0], [F32], "stride width, operand 4: it must be positive"),
        ("CONV_2D", [*CONVOLUTION, 0, -1, 0, 0, 1, 1, 0], [F32], "pad right, operand 4: it must be at least 0"),
        ("TRANSPOSE_CONV_2D", [*CONVOLUTION, [1, 9, 8, 1], 1, 2, 2, 0, False], [F32], "shape, operand 3"),
        (
            "FULLY_CONNECTED",
            [quantized(1, 1), quantized(1, 1), Typed(I32, 1.001, data=INTS[:1]), 0],
            BYTES_OUT,
            "bias, operand 2: the scale must be 1,",
        ),
        ("BATCH_MATMUL", [floats(2, 1, 1), floats(1, 1, 1), False, False], [F32], "cannot be multiplied"),
        ("RESHAPE", [floats(6), [4, -1]], [F32], "cannot be reshaped"),
        ("SQUEEZE", [floats(1, 2), [1]], [F32], "axes, operand 1"),
        ("SLICE", [floats(3), [2], [2]], [F32], "size, operand 2"),
        ("SPLIT", [floats(4), 0, 2], [F32], "call for 2"),
        ("SELECT", [np.ones(2, bool), floats(2), floats(1)], [F32], r"second, operand 2: the shape must be \[2\]"),
        ("PAD_V2", [quantized(1), [[1, 1]], 256], BYTES_OUT, "not a value of uint8"),
        ("MIRROR_PAD", [floats(2, 2), [[2, 2], [0, 0]], 0], [F32], "at most 1"),
        ("RESIZE_NEAREST_NEIGHBOR", [IMAGE, 2, 2, False, True, True], [F32], "exclude each other"),
        ("RNN", [floats(1, 2), floats(3, 2), floats(3, 2), floats(3), floats(1, 3), 0], [F32] * 2, "recurrent, oper"),
    ],
)
def test_a_bad_operation_is_refused_by_compile(name, arguments, outputs, message):
    model, _ = one_operation(name, arguments, outputs)
    with pytest.raises(InvalidModel, match=rf"^operator 0 \({name}\).*{message}"):
        nnapi.compile(model, "reference")


def test_an_lstm_needs_all_of_its_peepholes_or_none():
    matrix, vector = floats(1, 1), floats(1)
    arguments = [*[matrix] * 9, vector, None, vector, *[vector] * 4, None, None, matrix, matrix, 4, 0.0, 0.0]
    model, arrays = one_operation("LSTM", arguments, [F32] * 4)
    with pytest.raises(InvalidModel, match="cell to forget, operand 10: it is omitted, but must be given along with"):
        nnapi.compile(model, "reference").run(*arrays)


@pytest.mark.parametrize(
    ("edges", "inputs", "outputs", "message"),
    [
        (["ab"], "a", "", "has no outputs"),
        (["ab"], "aa", "b", "operand 0 is listed twice"),
        (["ab"], "a", "a", "operand 0 is listed twice"),
        (["ab"], "a", "c", "operand 2 is an output of the model, but no operation writes it"),
        (["ab"], "", "b", r"operator 0 \(FLOOR\): it reads operand 0, which is not an input"),
        (["ab", "ab"], "a", "b", r"operator 1 \(FLOOR\): it writes operand 1"),
        (["ab", "ba"], "a", "b", "it writes operand 0"),
        (["ak", "ab"], "a", "b", "it writes operand 3"),
        (["kb"], "k", "b", "cannot be constant"),
        (["bc", "cb"], "a", "b", "depends on a cycle"),
    ],
)
def test_a_malformed_graph_is_refused(edges, inputs, outputs, message):
    model = nnapi.Model()
    operands = {name: model.operand(F32, [1], value=[1.0] if name == "k" else None) for name in "abck"}
    for source, result in edges:
        model.operation("FLOOR", [operands[source]], [operands[result]])
    model.identify(map(operands.get, inputs), map(operands.get, outputs))
    with pytest.raises(InvalidModel, match=message):
        nnapi.compile(model, "reference")


def test_an_operand_of_another_model_is_refused():
    model = nnapi.Model()
    y = model.operand(F32)
    with pytest.raises(InvalidModel, match="input 0 is not an operand of this model"):
        model.operation("FLOOR", [constant(nnapi.Model(), 1)], [y])


@pytest.mark.parametrize(
    ("branch", "message"),
    [
        (None, "a model refers to itself"),
        (one_operation("NEG", [INTS], [I32])[0], "among the inputs of the then model, operand 0 is TENSOR_INT32"),
        (one_operation("NEG", [floats(3)])[0], r"is TENSOR_FLOAT32 \[3\].* but must match"),
        (one_operation("POW", [floats(2), floats(2)])[0], "there are 2 inputs of the then model, but there must be 1"),
    ],
)
def test_a_branch_must_fit_its_if(branch, message):
    model = nnapi.Model()
    condition = model.operand("TENSOR_BOOL8", [1], value=[True])
    x, y, reference = model.operand(F32, [2]), model.operand(F32, [2]), model.reference(branch or model)
    model.operation("IF", [condition, reference, reference, x], [y])
    model.identify([x], [y])
    with pytest.raises(InvalidModel, match=rf"^operator 0 \(IF\).*{message}"):
        nnapi.compile(model, "reference")
