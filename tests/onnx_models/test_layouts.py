"""Every kind of operator on a tensor whose axes lie in another order than the file's, against onnxruntime.

The node tests only ever see the file's order. Values are small whole numbers, so that float sums are exact.
"""

import numpy as np
import pytest
from support.onnx_oracle import onnxruntime_outputs
from support.onnx_writer import Model

import zeropoint

SHAPE = (2, 4, 6, 3)


def ints(*values):
    return np.array(values, np.int64)


def floats(*shape):
    return (np.arange(np.prod(shape, dtype=int)) % 5 + 1).reshape(shape).astype(np.float32)


X = "x"
OPERATORS = [
    ("Add", [X, floats(4, 1, 3)], {}),
    ("Add", [floats(2, 1, 1, 1, 1), X], {}),
    ("ArgMax", [X], {"axis": 1, "keepdims": 0, "select_last_index": 1}),
    ("AveragePool", [X], {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1]}),
    ("BatchNormalization", [X, *[floats(4)] * 4], {}),
    ("Concat", [X, floats(2, 4, 1, 3), X], {"axis": -2}),
    ("Conv", [X, floats(6, 2, 2, 3), floats(6)], {"group": 2, "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [X, floats(4, 3, 2, 3), floats(6)], {"group": 2, "strides": [2, 1], "pads": [1, 0, 0, 1]}),
    ("CumSum", [X, np.int64(1)], {"reverse": 1}),
    ("DepthToSpace", [X], {"blocksize": 2, "mode": "CRD"}),
    ("DynamicQuantizeLinear", [X], {"outputs": 3}),
    ("Einsum", [X, X], {"equation": "bhid,bhjd->bhij"}),
    ("Einsum", [X, floats(3, 5), floats(7, 5, 6)], {"equation": "...ij,jk,mki"}),
    ("Einsum", [X, floats(4, 2)], {"equation": "abcd, be -> ea"}),
    ("Einsum", [X], {"equation": "a...b->b..."}),
    ("Expand", [X, ints(2, 1, 1, 1, 1)], {}),
    ("Flatten", [X], {"axis": 2}),
    ("Gather", [X, np.int64(-1)], {"axis": 1}),
    ("Gather", [X, ints(3, -2, 0)], {"axis": 2}),
    ("Gather", [X, ints([0, 1], [1, 3])], {"axis": 1}),
    ("GatherElements", [X, np.ones((1, 2, 3, 3), np.int64)], {"axis": 1}),
    ("GlobalAveragePool", [X], {}),
    ("GlobalMaxPool", [X], {}),
    ("InstanceNormalization", [X, floats(4), floats(4)], {}),
    ("LRN", [X], {"size": 3}),
    ("LayerNormalization", [X, floats(6, 3), floats(6, 3)], {"axis": 2, "outputs": 3}),
    ("LogSoftmax", [X], {"axis": 2}),
    ("LpNormalization", [X], {"axis": 1}),
    ("MatMul", [X, floats(3, 5)], {}),
    ("MaxPool", [X], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("PRelu", [X, floats(4, 1, 1)], {}),
    ("Pad", [X, ints(0, 1, -1, 2, 1, 0, 2, -1)], {}),
    ("Pad", [X, ints(0, 0, 2, 1, 0, 0, 1, 2), np.float32(0.3)], {}),
    ("Pad", [X, ints(0, 0, 2, 1, 0, 0, 1, 2)], {"mode": "reflect"}),
    ("Pad", [X, ints(0, 0, 2, 1, 0, 0, 1, 2)], {"mode": "edge"}),
    ("QuantizeLinear", [X, floats(4), np.uint8([9, 8, 7, 99])], {}),
    ("ReduceMax", [X], {"axes": [1]}),
    ("ReduceSum", [X, ints(0, -2)], {"keepdims": 0}),
    ("Reshape", [X, ints(0, -1, 2)], {}),
    ("Resize", [X, None, np.float32([1, 1, 2, 3])], {}),
    ("Resize", [X, None, None, ints(2, 4, 9, 7)], {"mode": "linear"}),
    ("Resize", [X, None, np.float32([1, 1, 1.7, 2.5])], {"mode": "linear"}),
    ("Resize", [X, None, np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
    ("Slice", [X, ints(-1, 1), ints(-99, 99), ints(1, 2), ints(-2, 3)], {}),
    ("Softmax", [X], {"axis": 1}),
    ("Split", [X, ints(1, 3)], {"axis": 1, "outputs": 2}),
    ("Tile", [X, ints(1, 2, 1, 3)], {}),
    ("TopK", [X, ints(2)], {"axis": 1, "largest": 0, "outputs": 2}),
    ("Transpose", [X], {"perm": [1, 3, 0, 2]}),
    ("Unsqueeze", [X, ints(2, -1)], {}),
    ("Where", [floats(6, 1) > 2, X, floats(4, 1, 1)], {}),
]


@pytest.mark.parametrize("form", ["float", "dequantized", "dequantized per axis"])
@pytest.mark.parametrize(("name", "inputs", "attributes"), OPERATORS, ids=[name for name, *_ in OPERATORS])
def test_the_order_in_memory_changes_nothing(name, inputs, attributes, form, rng):
    for order in [(0, 2, 3, 1), rng.permutation(4).tolist()]:
        model, stored = Model(), rng.integers(0, 40, [SHAPE[axis] for axis in order])
        x = model.input(stored.astype(np.float32 if form == "float" else np.uint8))
        x = model.node("Transpose", x, perm=np.argsort(order).tolist())
        if form != "float":
            shape = (4,) if form.endswith("axis") else ()
            x = model.node("DequantizeLinear", x, floats(*shape) / np.float32(2), np.full(shape, 17, np.uint8))
        model.node(name, *(x if given is X else given for given in inputs), **attributes)
        results = zeropoint.load(model.bytes(), backend="reference").run(model.feeds)
        for y, expected in zip(results, onnxruntime_outputs(model.bytes(), model.feeds), strict=True):
            tolerance = 2e-5 * (y.dtype.kind == "f")
            np.testing.assert_allclose(y, expected, rtol=tolerance, atol=tolerance, strict=True)
