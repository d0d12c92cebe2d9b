"""The vector form of the functions of one value. Those of a quantized byte are tables instead."""

from collections.abc import Callable

import numpy as np

from zeropoint import ops
from zeropoint.codegen.dsl import F32, F64, Val
from zeropoint.codegen.kernels.formulas import formula
from zeropoint.codegen.kernels.functions import exp32, expm1_64, log64, sin32, tanh64
from zeropoint.codegen.steps import Kernel
from zeropoint.ir import Node, Op

_EXACT: dict[type[Op], Callable[[Val], Val]] = {
    ops.Floor: lambda x: x.apply("floor"),
    ops.HardSwish: lambda x: x * (x + 3).clamp(0, 6) / 6,
    ops.Rsqrt: lambda x: 1 / x.apply("sqrt"),
    ops.Sqrt: lambda x: x.apply("sqrt"),
}
_TRANSCENDENTAL: dict[type[Op], Callable[[Val], Val]] = {
    ops.Exp: exp32,
    ops.Log: lambda x: log64(x.to(F64)).to(F32),
    ops.Logistic: lambda x: 1 / (1 + exp32(-x)),
    ops.Sin: sin32,
    ops.Tanh: lambda x: tanh64(x.to(F64)).to(F32),
}


def _is_float32(node: Node) -> bool:
    return node.output.type.dtype == np.float32


@formula(*_EXACT, accepts=_is_float32)
@formula(*_TRANSCENDENTAL, accepts=_is_float32, bits=64, instructions=50)
def _function(k: Kernel, node: Node, x: Val) -> Val:
    return (_EXACT | _TRANSCENDENTAL)[type(node.op)](x)


@formula(ops.Elu, accepts=_is_float32, bits=64, instructions=50)
def _elu(k: Kernel, node: Node, x: Val) -> Val:
    assert isinstance(node.op, ops.Elu)
    return (x < 0).select(expm1_64(x.to(F64)).to(F32) * node.op.alpha, x)


@formula(ops.Abs)
def _abs(k: Kernel, node: Node, x: Val) -> Val:
    return abs(x)


@formula(ops.Clamp, bits=8)
def _clamp(k: Kernel, node: Node, x: Val) -> Val:
    assert isinstance(node.op, ops.Clamp)
    return x.clamp(node.op.low, node.op.high)
