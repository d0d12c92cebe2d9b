"""Families of models of any size. Each leans on another part of reading, the passes or planning."""

import numpy as np

from support import onnx_writer
from support.tflite_writer import Model, Operator, Tensor, constant, variable

_SCALE = 0.05


class _Chain:
    def __init__(self, *shape):
        self.rng, self.operators = np.random.default_rng(0), []
        self.input = variable(np.zeros(shape), "int8", _SCALE)

    def add(self, name, *inputs, **options):
        self.operators.append(Operator(name, list(inputs), [self.input.like()], options))
        return self.operators[-1].outputs[0]

    def weights(self, *shape):
        scale = 0.015 / np.sqrt(np.prod(shape[1:]))
        bias = constant(self.rng.integers(-99, 99, shape[0]), "int32", scale * _SCALE)
        return constant(self.rng.integers(-127, 128, shape), "int8", scale), bias

    def conv(self, x):
        return self.add("CONV_2D", x, *self.weights(16, 3, 3, 16), stride_w=1, stride_h=1)

    def pool(self, x):
        return self.add("MAX_POOL_2D", x, stride_w=1, stride_h=1, filter_w=1, filter_h=1)

    def model(self, *outputs):
        return Model(*self.operators, inputs=[self.input], outputs=list(outputs))


def _repeated(count, shape, block):
    chain = _Chain(*shape)
    x = chain.input
    for _ in range(count):
        x = block(chain, x)
    return chain.model(x)


def _residual(chain, x):
    return chain.add("ADD", x, chain.conv(x))


def residuals(count):
    return _repeated(count, (1, 8, 8, 16), _residual)


def strips(count):
    """Tensors that are large enough for all the ops to run as one chain, a strip at a time."""
    return _repeated(count, (1, 64, 64, 16), _Chain.pool)


def tables(count):
    """Ops that all merge into one table."""
    return _repeated(count, (1, 64), lambda chain, x: chain.add("RELU6", x))


def moves(count):
    """Ops that all merge into one copy."""
    return _repeated(count, (4, 5, 6), lambda chain, x: chain.add("TRANSPOSE", x, constant([1, 2, 0])))


def reshapes(count):
    return _repeated(count, (4, 6), lambda chain, x: chain.add("RESHAPE", x, constant([6, 4])))


def _branches(count):
    chain = _Chain(1, 8, 8, 16)
    return chain, [chain.pool(chain.input) for _ in range(count)]


def branches(count):
    """Results that are all alive at once, until they are added up."""
    chain, (total, *rest) = _branches(count)
    for branch in rest:
        total = chain.add("ADD", total, branch)
    return chain.model(total)


def parts(count):
    """One op with this many inputs."""
    chain, results = _branches(count)
    return chain.model(chain.add("CONCATENATION", *results, axis=3))


def outputs(count):
    chain, results = _branches(count)
    return chain.model(*results)


def choices(count):
    """Control flow, which cuts the model into this many stages."""
    flag, x, inner = variable([True], "bool"), variable([1, 2], "int32"), Tensor("int32", (2,))
    branch, operators = Model(Operator("ADD", [inner, inner], [Tensor("int32", (2,))])), []
    for _ in range(count):
        chosen = Tensor("int32", (2,))
        operators.append(Operator("IF", [flag, x], [chosen], {"then": 1, "else": 1}))
        operators.append(Operator("ADD", [chosen, chosen], [x := Tensor("int32", (2,))]))
    return Model(*operators, subgraphs=[branch])


def onnx(count):
    model, scale = onnx_writer.Model(), np.float32(_SCALE)
    x = model.input(np.zeros((1, 16, 8, 8), np.uint8))
    for _ in range(count):
        pooled = model.node("MaxPool", model.node("DequantizeLinear", x, scale), kernel_shape=[1, 1])
        x = model.node("QuantizeLinear", pooled, scale)
    return model.bytes()


def pixels(rows):
    return _repeated(4, (1, rows, 512, 16), _residual)


def weights(units):
    chain = _Chain(1, 2048)
    return chain.model(chain.add("FULLY_CONNECTED", chain.input, *chain.weights(units, 2048)))


_SIZES = {residuals: 30, choices: 30} | dict.fromkeys(
    [strips, tables, moves, reshapes, branches, parts, outputs, onnx], 100
)
MODELS = {make.__name__: (make, size) for make, size in (_SIZES | {pixels: 512, weights: 1024}).items()}
"""Each family, and a size at which fixed costs are small."""
