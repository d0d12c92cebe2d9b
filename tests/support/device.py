"""A device with faults to order. Its int8 layers are written here afresh, and share no code with the hypotheses."""

import functools
import math

import numpy as np

import zeropoint
from support.needs import shared
from zeropoint.frontends.tflite import parse
from zeropoint.ir import Tensor


def _round_half_away(numerator, denominator):
    return np.sign(numerator) * ((2 * abs(numerator) + denominator) // (2 * denominator))


def _scaled(total, real, rounding):
    fraction, exponent = math.frexp(real)
    product, step = total * round(fraction * 2**31), 2**-exponent
    if rounding == "float32":
        return np.rint(np.float32(real) * total.astype(np.float32)).astype(int)
    if rounding == "float64":
        return np.copysign(np.floor(abs(total * real) + 0.5), total).astype(int)
    if rounding == "single":
        return (2 * product + step * 2**31) // (step * 2**32)
    if rounding == "down":
        return product // (step * 2**31)
    return _round_half_away((product + 2**30) // 2**31, step)


def layer(
    operator,
    x,
    *,
    rounding=None,
    pad_with=None,
    pad_first=False,
    bias=True,
    one_scale=None,
    saturate=None,
    unsigned=False,
):
    """CONV_2D with SAME padding, DEPTHWISE_CONV_2D or FULLY_CONNECTED, with any activation left to the type's range."""
    (source, filters, biases), (result,) = operator.inputs, operator.outputs
    zero, weights = int(source.zero_points[0]), filters.array().astype(int)
    x = (x.view(np.uint8) if unsigned else x).astype(int)
    if operator.origin.name == "FULLY_CONNECTED":
        windows, rounding = x.reshape(-1, 1, weights.shape[1]), rounding or "float64"
    else:
        size, strides, pads = weights.shape[1:3], [], []
        for cells, outputs, taps in zip(x.shape[1:3], result.shape[1:3], size, strict=True):
            strides.append(math.ceil(cells / outputs))
            total = max((outputs - 1) * strides[-1] + taps - cells, 0)
            pads.append((total // 2, total - total // 2)[:: -1 if pad_first else 1])
        padded = np.pad(x[0], [*pads, (0, 0)], constant_values=zero if pad_with is None else pad_with)
        windows = np.lib.stride_tricks.sliding_window_view(padded, size, (0, 1))[:: strides[0], :: strides[1]]
        if operator.origin.name == "DEPTHWISE_CONV_2D":
            windows, weights = windows.reshape(-1, x.shape[3], math.prod(size)), weights.reshape(-1, x.shape[3]).T
        else:
            weights = weights.reshape(len(weights), -1)
            windows = windows.transpose(0, 1, 3, 4, 2).reshape(-1, 1, weights.shape[1])

    products = (windows - zero) * weights
    totals = products.sum(-1)
    if saturate == "pairs":
        pairs = ((windows + 128) * weights).reshape(*totals.shape, -1, 2).sum(-1)
        totals = np.clip(pairs, -32768, 32767).sum(-1) - (zero + 128) * weights.sum(-1)
    elif saturate == "steps":
        totals = functools.reduce(lambda total, term: np.clip(total + term, -32768, 32767), products.T, 0).T
    totals = totals + biases.array() * bias
    if saturate == "total":
        totals = np.clip(totals, -32768, 32767)

    scales = np.broadcast_to(one_scale(filters.scales) if one_scale else filters.scales, len(weights)).tolist()
    reals = [float(source.scales[0]) * scale / float(result.scales[0]) for scale in scales]
    if rounding == "float32":
        reals = [float(source.scales[0] * np.float32(scale) / result.scales[0]) for scale in scales]
    y = np.stack([_scaled(total, real, rounding) for total, real in zip(totals.T, reals, strict=True)], -1)
    return np.clip(y + result.zero_points[0], -128, 127).astype(np.int8).reshape(result.shape)


class Device:
    """Runs a model of the zoo on its golden input."""

    def __init__(self, name, arithmetic=None):
        self.path = shared(f"models/tflite/{name}.tflite")
        self.input = np.load(shared(f"models/golden/{name}.npz"))["in0"]
        self.operators = parse(self.path.read_bytes())[0].operators
        self._graph = zeropoint.read(self.path, arithmetic)

    def key(self, operator):
        return self.operators[operator].outputs[0].index

    def dump(self, faults=None):
        """`faults` maps an operator's number to a function of its record, its first input and its right result."""
        graph, faults = self._graph, faults or {}
        arrays = {graph.inputs[0]: self.input}
        for node in graph.nodes:
            inputs = [Tensor(value.element, arrays.get(value, value.data)) for value in node.inputs]
            (arrays[node.output],) = node.op.evaluate(inputs)
            record = self.operators[node.origin.index]
            if node.origin.index in faults and node.output is graph.traced[record.outputs[0].index]:
                x = arrays[graph.traced[record.inputs[0].index]]
                arrays[node.output] = faults[node.origin.index](record, x, arrays[node.output])
        return {key: arrays.get(value, value.data) for key, value in graph.traced.items()}


def computing(**how):
    """The fault of a layer that computes in this way."""
    return lambda operator, x, y: layer(operator, x, **how)
