"""Runs of layers whose inner channels nothing else sees, so that a pass may reorder or drop them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Quantization
from zeropoint.ir import Builder, Graph, Node, Value

Run = list[Node]
"""A quantized convolution, any number of depthwise ones, and a convolution. Each has only the next as its reader."""


def rewrite_runs(graph: Graph, rule: Callable[[Run], Run]) -> Graph:
    consumers, outputs = graph.consumers(), set(graph.outputs)
    replaced: dict[Node, Node] = {}
    for node in graph.nodes:
        if not _is_convolution(node, depthwise=False):
            continue
        run = [node]
        while run[-1].output not in outputs and len(readers := consumers[run[-1].output]) == 1:
            run.append(readers[0])
            if _is_convolution(run[-1], depthwise=False):
                replaced |= zip(run, rule([replaced.get(member, member) for member in run]), strict=True)
                break
            if not _is_convolution(run[-1], depthwise=True):
                break
    return dataclasses.replace(graph, nodes=tuple(replaced.get(node, node) for node in graph.nodes))


def _is_convolution(node: Node, depthwise: bool) -> bool:
    if not isinstance(node.op, ops.Conv2D) or not node.output.element.is_quantized:
        return False
    x, weights, bias = node.inputs
    fits = node.op.groups == x.shape[3] == weights.shape[0] if depthwise else node.op.groups == 1
    return fits and weights.data is not None and bias.data is not None


def centered_weights(node: Node) -> np.ndarray:
    weights = node.inputs[1]
    assert weights.data is not None and weights.type.quantization is not None
    return weights.data.astype(np.int16) - weights.type.quantization.broadcast(4)[1].astype(np.int16)


def with_channels(run: Run, channels: np.ndarray) -> Run:
    """The run with only these inner channels, in this order."""
    nodes: Run = []
    for node in run[:-1]:
        x, weights, bias = node.inputs
        assert isinstance(node.op, ops.Conv2D)
        op = dataclasses.replace(node.op, groups=channels.size if nodes else 1)
        inputs = nodes[-1].output if nodes else x, _take(weights, channels, 0), _take(bias, channels, 0)
        output = Value(node.output.type.with_shape((*node.output.shape[:3], channels.size)))
        nodes.append(dataclasses.replace(node, op=op, inputs=inputs, outputs=(output,)))
    _, weights, bias = run[-1].inputs
    return [*nodes, dataclasses.replace(run[-1], inputs=(nodes[-1].output, _take(weights, channels, 3), bias))]


def _take(constant: Value, indices: np.ndarray, axis: int) -> Value:
    quantization = constant.type.quantization
    if quantization and quantization.axis == axis:
        scales, zero_points = (np.take(field, indices) for field in (quantization.scales, quantization.zero_points))
        quantization = Quantization(scales, zero_points, axis)
    assert constant.data is not None
    return Builder().constant(constant.data.take(indices, axis), quantization)
