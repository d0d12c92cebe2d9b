"""The vector form of each elementwise op, for the types that no table covers. Tests hold each to its reference."""

from collections.abc import Callable

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation, Element
from zeropoint.codegen.dsl import F32, F64, I32, I64, U8, Type, Val
from zeropoint.codegen.kernels.fixed_point import rescale, round_away
from zeropoint.codegen.kernels.functions import exp32
from zeropoint.codegen.steps import Kernel
from zeropoint.ir import Node, Op
from zeropoint.ops.binary import BinaryArithmetic

Formula = Callable[..., Val]
"""Takes the kernel, the node, and a vector of each input as it is stored. Returns the output as it is stored."""

FORMULAS: dict[type[Op], list[tuple[Callable[[Node], bool], Formula]]] = {}


def formula(*op_types: type[Op], accepts: Callable[[Node], bool] = lambda node: True) -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        for op_type in op_types:
            FORMULAS.setdefault(op_type, []).append((accepts, function))
        return function

    return register


def formula_of(node: Node) -> Formula | None:
    for value in node.inputs + node.outputs:
        quantization = value.type.quantization
        if value.type.dtype == np.float16 or (quantization and quantization.axis is not None):
            return None
    return next((function for accepts, function in FORMULAS.get(type(node.op), ()) if accepts(node)), None)


def _is_plain(node: Node) -> bool:
    return not node.output.element.is_quantized


def activated(x: Val, activation: Activation, element: Element) -> Val:
    return x if activation is Activation.NONE else x.clamp(*activation.bounds(element))


@formula(ops.Add, ops.Subtract, ops.Multiply, accepts=_is_plain)
def _arithmetic(k: Kernel, node: Node, a: Val, b: Val) -> Val:
    op = node.op
    assert isinstance(op, BinaryArithmetic)
    result = a * b if isinstance(op, ops.Multiply) else a - b if isinstance(op, ops.Subtract) else a + b
    return activated(result, op.activation, node.output.element)


@formula(ops.Divide, ops.FloorDivide, accepts=_is_plain)
def _divide(k: Kernel, node: Node, a: Val, b: Val) -> Val:
    op, element = node.op, node.output.element
    assert isinstance(op, ops.Divide)
    if op.can_fault([value.type for value in node.inputs]):
        k.leave(b.equals(0))
    floors = isinstance(op, ops.FloorDivide)
    if element.is_float:
        result = (a.to(F64) / b.to(F64)).apply("floor").to(F32) if floors else a / b
    else:
        result = a.quotient(b)
        if a.type.kind == "i" and floors:
            result = ((result * b).differs(a) & ((a ^ b) < 0) & b.differs(0)).select(result - 1, result)
        elif a.type.kind == "i":
            result = (a.equals(element.limits[0]) & b.equals(-1)).select(element.limits[1], result)
    return activated(result, op.activation, element)


@formula(ops.Sqrt, accepts=_is_plain)
def _sqrt(k: Kernel, node: Node, x: Val) -> Val:
    return x.apply("sqrt")


@formula(ops.Logistic, accepts=_is_plain)
def _logistic(k: Kernel, node: Node, x: Val) -> Val:
    return 1 / (1 + exp32(-x))


@formula(ops.Quantize)
def _quantize(k: Kernel, node: Node, x: Val) -> Val:
    output = node.output.element
    steps = x / output.scale
    steps = steps.equals(steps).select(steps, 0)
    low, high = (limit - output.zero_point for limit in output.limits)
    if output.dtype.itemsize < 4:
        whole = round_away(steps.clamp(low, high))
    else:
        whole = round_away(steps.to(F64).clamp(low, high), I64)
    return (whole + output.zero_point).to(Type.of(output.dtype))


@formula(ops.Dequantize)
def _dequantize(k: Kernel, node: Node, x: Val) -> Val:
    element = node.inputs[0].element
    return (x.to(I32 if x.type.bits < 32 else I64) - element.zero_point).to(F32) * element.scale


@formula(ops.Requantize)
def _requantize(k: Kernel, node: Node, x: Val) -> Val:
    assert isinstance(node.op, ops.Requantize)
    element, output = node.inputs[0].element, node.output.element
    scaled = rescale(k, x.to(I32) - element.zero_point, node.op.requantizer(element).rescale)
    wide = scaled if output.dtype.itemsize < 4 else scaled.to(I64)
    low, high = (limit - output.zero_point for limit in output.limits)
    return (wide.clamp(low, high) + output.zero_point).to(Type.of(output.dtype))


@formula(ops.Cast)
def _cast(k: Kernel, node: Node, x: Val) -> Val:
    output = node.output.element
    if output.dtype.kind == "b":
        return x.differs(0).to(U8)
    if x.type.is_float and not output.is_float:
        return x.equals(x).select(x.saturate_to(Type.of(output.dtype)), output.limits[1])
    return x.to(Type.of(output.dtype))
