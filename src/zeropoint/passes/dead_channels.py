"""Dropping the channels that training has left without any weights.

Such a channel of a convolution's result is constant. Through depthwise convolutions it stays constant if it equals
the zero point, or if there is no padding, and the next full convolution can take its effect into the bias.
"""

import dataclasses

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Quantization
from zeropoint.arithmetic.fixed_point import wrap_int32
from zeropoint.ir import Builder, Graph, Node, Tensor, Value
from zeropoint.ops.window import NO_PADDING

_CHANNEL_MULTIPLE = 16  # Kernels work on blocks of channels, so a smaller saving would gain nothing.


def drop_constant_channels(graph: Graph) -> Graph:
    consumers = graph.consumers()
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if not _is_convolution(node, depthwise=False):
            continue
        run = [node]
        while run[-1].output not in graph.outputs and len(readers := consumers[run[-1].output]) == 1:
            if _is_convolution(readers[0], depthwise=False):
                old = [*run, readers[0]]
                replaced |= zip(old, _narrowed([replaced.get(member, member) for member in old]), strict=True)
                break
            if not _is_convolution(readers[0], depthwise=True):
                break
            run.append(readers[0])
    return dataclasses.replace(graph, nodes=tuple(replaced.get(node, node) for node in graph.nodes))


def _is_convolution(node: Node, depthwise: bool) -> bool:
    if not isinstance(node.op, ops.Conv2D) or not node.output.element.is_quantized:
        return False
    x, weights, bias = node.inputs
    fits = node.op.groups == x.shape[3] == weights.shape[0] if depthwise else node.op.groups == 1
    return fits and weights.data is not None and bias.data is not None


def _centered_weights(node: Node) -> np.ndarray:
    weights = node.inputs[1]
    assert weights.data is not None
    return Tensor(weights.element, weights.data).centered()


def _narrowed(run: list[Node]) -> list[Node]:
    """The same convolution, depthwise convolutions and convolution, without the constant channels between them."""
    first, *middle, last = run
    weights = _centered_weights(first)
    dead = ~weights.any((1, 2, 3))
    if dead.sum() < _CHANNEL_MULTIPLE:
        return run

    def constant_result(node: Node, sums: np.ndarray) -> np.ndarray:
        """The centered result of each channel whose sum of products is the same at every pixel."""
        x, weights, bias = node.inputs
        assert isinstance(node.op, ops.Conv2D) and bias.data is not None
        result = node.op.requantizer(x.element, weights.element)(sums + bias.data)
        return Tensor(node.output.element, result).centered()

    def stays_constant(node: Node, values: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, ops.Conv2D)
        return (values == 0) | (node.op.padding == NO_PADDING)

    values = constant_result(first, np.zeros(dead.shape, np.int64))
    for node in middle:
        dead &= stays_constant(node, values)
        values = constant_result(node, values * _centered_weights(node).sum((1, 2, 3)))
    dead &= stays_constant(last, values)

    count = -(-max(int((~dead).sum()), 1) // _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE
    if count >= dead.size:
        return run
    order = np.argsort(dead, kind="stable")
    kept, dropped = np.sort(order[:count]), order[count:]

    nodes: list[Node] = []
    for node in [first, *middle]:
        x, weights_value, bias = node.inputs
        assert isinstance(node.op, ops.Conv2D)
        op = dataclasses.replace(node.op, groups=count if nodes else 1)
        inputs = nodes[-1].output if nodes else x, _take(weights_value, kept, 0), _take(bias, kept, 0)
        output = Value(node.output.type.with_shape((*node.output.shape[:3], count)))
        nodes.append(dataclasses.replace(node, op=op, inputs=inputs, outputs=(output,)))
    _, last_weights, last_bias = last.inputs
    effect = _centered_weights(last)[..., dropped].sum((1, 2)) @ values[dropped]
    bias = Builder().constant(wrap_int32(last_bias.data + effect).astype(np.int32))
    return [*nodes, dataclasses.replace(last, inputs=(nodes[-1].output, _take(last_weights, kept, 3), bias))]


def _take(constant: Value, indices: np.ndarray, axis: int) -> Value:
    quantization = constant.type.quantization
    if quantization and quantization.axis == axis:
        quantization = Quantization(
            np.take(quantization.scales, indices), np.take(quantization.zero_points, indices), axis
        )
    assert constant.data is not None
    return Builder().constant(constant.data.take(indices, axis), quantization)
