"""The fused float operators of com.microsoft against onnxruntime."""

import numpy as np
import pytest
from support.onnx_operators import values
from support.onnx_oracle import onnxruntime_outputs
from support.onnx_writer import MICROSOFT, Model

import zeropoint

BATCH, TOKENS, WIDTH = 2, 5, 12
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


def floats(rng, *shape):
    return rng.normal(0, 0.5, shape).astype(np.float32)


def cases(model, rng):
    """For each case: the operator, its inputs, the number of its outputs, and its attributes."""

    def x():
        return model.input(floats(rng, BATCH, TOKENS, WIDTH))

    def ids(count):
        return model.input(rng.integers(0, count, (BATCH, TOKENS), np.int32))

    def row(count=1):
        return floats(rng, count * WIDTH)

    small, zero, heads = np.float32(0.004), np.uint8(120), {"num_heads": 3}
    a, b = values(rng, np.uint8, BATCH, TOKENS, WIDTH), values(rng, np.int8, WIDTH, 3 * WIDTH)
    projection, scores = floats(rng, WIDTH, 3 * WIDTH), floats(rng, 1, 3, TOKENS, TOKENS)
    shapes = [(9, WIDTH), (7, WIDTH), (2, WIDTH), (WIDTH,), (WIDTH,)]
    packed, blocks = values(rng, np.uint8, 7, 3, 8), {"K": WIDTH, "N": 7, "bits": 4, "block_size": 16}
    return {
        "Attention": lambda: ([x(), projection, row(3), model.input(MASK), None, scores], 1, heads),
        "Attention of lengths": lambda: ([x(), projection, row(3), model.input(np.int32([4, 2]))], 1, heads),
        "Attention causal": lambda: ([x(), projection, row(3)], 1, heads | {"unidirectional": 1, "scale": 0.3}),
        "Attention uneven": lambda: ([x(), projection, row(3)], 1, heads | {"qkv_hidden_sizes": [9, 9, 18]}),
        "QAttention": lambda: (
            [model.input(a), b, row(3), small, small, MASK, model.input(zero), np.int8(0)],
            1,
            heads,
        ),
        "MultiHeadAttention": lambda: ([x(), x(), x(), row(3), model.input(MASK), scores], 1, heads),
        "EmbedLayerNormalization": lambda: (
            [ids(9), ids(2), *(floats(rng, *s) for s in shapes), model.input(MASK)],
            3,
            {},
        ),
        "QEmbedLayerNormalization": lambda: (
            [
                ids(9),
                ids(2),
                *(values(rng, np.uint8, *s) for s in shapes),
                model.input(MASK),
                *[small] * 5,
                *[zero] * 5,
            ],
            2,
            {},
        ),
        "SkipLayerNormalization": lambda: ([x(), x(), row(), row(), row()], 1, {"epsilon": 0.01}),
        "DynamicQuantizeMatMul": lambda: ([x(), b, abs(row(3)) / 99, np.zeros(3 * WIDTH, np.int8), row(3)], 1, {}),
        "MatMulIntegerToFloat": lambda: (
            [model.input(a), b, small, small, model.input(zero), np.int8(3), row(3)],
            1,
            {},
        ),
        "FusedMatMul": lambda: ([x(), x()], 1, {"alpha": 0.5, "transB": 1}),
        "FusedMatMul batch": lambda: ([x(), x()], 1, {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        "MatMulNBits": lambda: ([x(), values(rng, np.uint8, 7, 1, 8), floats(rng, 7)], 1, blocks),
        "MatMulNBits with zero points": lambda: (
            [model.input(floats(rng, 3, 40)), packed, floats(rng, 21), values(rng, np.uint8, 14), None, floats(rng, 7)],
            1,
            blocks | {"K": 40},
        ),
        "Gelu": lambda: ([x()], 1, {}),
        "BiasGelu": lambda: ([x(), row()], 1, {}),
        "FastGelu": lambda: ([x(), row()], 1, {}),
        "QuickGelu": lambda: ([x()], 1, {}),
    }


@pytest.mark.parametrize("name", cases(None, np.random.default_rng(0)))
def test_it_is_close_to_onnxruntime(name, rng):
    model = Model()
    inputs, outputs, attributes = cases(model, rng)[name]()
    model.node(f"{MICROSOFT}.{name.split()[0]}", *inputs, outputs=outputs, **attributes)
    results = zeropoint.load(model.bytes(), strict=True).run(model.feeds)
    for y, expected in zip(results, onnxruntime_outputs(model.bytes(), model.feeds), strict=True):
        assert y.dtype == expected.dtype
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5, strict=True)
