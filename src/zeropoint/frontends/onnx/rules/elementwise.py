"""Arithmetic, logic and activations."""

import functools
from collections.abc import Callable

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation, Element
from zeropoint.errors import InvalidModel
from zeropoint.frontends.onnx.context import Context, expect_choice, rule
from zeropoint.frontends.onnx.operand import Operand, elementwise
from zeropoint.ir import Op
from zeropoint.ops import Relation
from zeropoint.ops.checks import FLOATS, expect_dtype, expect_same_dtype
from zeropoint.ops.formulas.elementwise import activate, negative, sign
from zeropoint.ops.terms import Term

Binary = Callable[[Term, Term], Term]


def _via_int32(op: Op) -> Binary:
    """Integers that are narrower than the op takes are computed in int32, and wrap all the same."""

    def function(a: Term, b: Term) -> Term:
        expect_same_dtype("second input", b.element, a.element)
        if a.element.dtype.name in ("int8", "uint8", "uint16"):
            return a.cast(np.int32).apply(op, b.cast(np.int32)).cast(a.element.dtype)
        return a.apply(op, b)

    return function


def _logical(op: Op) -> Binary:
    def function(a: Term, b: Term) -> Term:
        expect_dtype("input", a.element, ["bool"])
        return a.apply(op, b)

    return function


def _applying(op: Op) -> Callable[..., Term]:
    return lambda first, *others: first.apply(op, *others)


def _of_floats(function: Callable[[Term], Term], x: Operand) -> Operand:
    """For a formula whose constants an integer type would round."""
    expect_dtype("input", Element(x.dtype), FLOATS)
    return elementwise(function, x)


def _magnitude(x: Term) -> Term:
    return x.apply(ops.Abs()) if x.element.is_float else x.cast(np.int64).apply(ops.Abs()).cast(x.element.dtype)


def log_one_plus(x: Term) -> Term:
    """For x >= 0. The factor after the logarithm undoes the rounding of 1 + x."""
    kept = (total := x + 1) - 1
    return kept.equal(0).select(x, total.apply(ops.Log()) * (x / kept))


def _softplus(x: Term) -> Term:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    return activate(x, Activation.RELU) + log_one_plus((_magnitude(x) * -1).apply(ops.Exp()))


def _power(base: Term, exponent: Term) -> Term:
    """Squares and cubes are products, as in onnxruntime."""
    data = exponent.data
    if data is not None and data.size == 1 and len(exponent.shape) <= len(base.shape) and data.item() in (2, 3):
        return base * base if data.item() == 2 else base * base * base
    dtype = exponent.element.dtype if exponent.element.is_float and not base.element.is_float else base.element.dtype
    return base.cast(dtype).apply(ops.Power(), exponent.cast(dtype)).cast(base.element.dtype)


_UNARY: dict[str, Callable[[Term], Term]] = {
    "Abs": _magnitude,
    "Ceil": _applying(ops.Ceil()),
    "Cos": _applying(ops.Cos()),
    "Erf": _applying(ops.Erf()),
    "Exp": _applying(ops.Exp()),
    "Floor": _applying(ops.Floor()),
    "HardSwish": lambda x: x * (x * (1 / 6) + 0.5).apply(ops.Clamp(0, 1)),
    "IsNaN": lambda x: x.apply(ops.Compare(Relation.NOT_EQUAL), x),
    "Log": _applying(ops.Log()),
    "Mish": lambda x: x * _softplus(x).apply(ops.Tanh()),
    "Neg": negative,
    "Not": lambda x: _logical(ops.Compare(Relation.EQUAL))(x, x.constant(False)),
    "Reciprocal": lambda x: x.constant(1) / x,
    "Relu": lambda x: activate(x, Activation.RELU),
    "Round": _applying(ops.Round()),
    "Sigmoid": _applying(ops.Logistic()),
    "Sign": lambda x: x.minimum(1) if x.element.dtype.kind in "bu" else sign(x),
    "Sin": _applying(ops.Sin()),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (_magnitude(x) + 1),
    "Sqrt": _applying(ops.Sqrt()),
    "Tanh": _applying(ops.Tanh()),
    "com.microsoft.Gelu": _applying(ops.Gelu()),
}
_BINARY: dict[str, Binary] = {
    "Add": _via_int32(ops.Add()),
    "And": _logical(ops.Minimum()),
    "Div": _via_int32(ops.Divide()),
    "Equal": Term.equal,
    "Greater": Term.greater,
    "GreaterOrEqual": _applying(ops.Compare(Relation.GREATER_EQUAL)),
    "Less": Term.less,
    "LessOrEqual": _applying(ops.Compare(Relation.LESS_EQUAL)),
    "Mul": _via_int32(ops.Multiply()),
    "Or": _logical(ops.Maximum()),
    "PRelu": _applying(ops.PRelu()),
    "Pow": _power,
    "Sub": _via_int32(ops.Subtract()),
    "Xor": _logical(ops.Compare(Relation.NOT_EQUAL)),
    "com.microsoft.BiasGelu": lambda x, bias: (x + bias).apply(ops.Gelu()),
}
_VARIADIC: dict[str, Binary] = {
    "Max": Term.maximum,
    "Mean": Term.__add__,
    "Min": Term.minimum,
    "Sum": Term.__add__,
}


@rule(*_UNARY)
def _unary(c: Context, x: Operand) -> Operand:
    name = c.node.origin.name
    return (elementwise if name in ("Abs", "Neg", "Not", "Relu", "Sign") else _of_floats)(_UNARY[name], x)


@rule(*_BINARY)
def _binary(c: Context, a: Operand, b: Operand) -> Operand:
    return elementwise(_BINARY[c.node.origin.name], a, b)


@rule(*_VARIADIC)
def _variadic(c: Context, first: Operand, *others: Operand) -> Operand:
    y = elementwise(lambda *terms: functools.reduce(_VARIADIC[c.node.origin.name], terms), first, *others)
    return elementwise(lambda total: total / (1 + len(others)), y) if c.node.origin.name == "Mean" else y


@rule("Mod")
def _modulo(c: Context, a: Operand, b: Operand, *, fmod: int = 0) -> Operand:
    """The result has the sign of b, or with `fmod` that of a."""
    floored = _via_int32(ops.FloorModulo())

    def truncated(p: Term, q: Term) -> Term:
        rest = floored(_magnitude(p), _magnitude(q))
        return p.less(0).select(negative(rest), rest)

    return elementwise(truncated if fmod and a.dtype.kind != "u" else floored, a, b)


@rule("Where")
def where(c: Context, condition: Operand, a: Operand, b: Operand) -> Operand:
    return elementwise(Term.select, condition, a, b)


@rule("Clip")
def _clip(c: Context, x: Operand, low: Operand | None, high: Operand | None) -> Operand:
    """If the bounds cross, the upper one wins."""
    if any(bound and (bound.size != 1 or bound.dtype != x.dtype) for bound in (low, high)):
        raise InvalidModel(f"each bound must be one {x.dtype} value")
    if all(bound is None or bound.is_constant for bound in (low, high)):
        least, most = Activation.NONE.bounds(x.values(x.order).element)
        least, most = low.scalar("min") if low else least, high.scalar("max") if high else most
        return elementwise(_applying(ops.Clamp(min(least, most), most)), x)
    x = elementwise(Term.maximum, low.reshape(), x) if low else x
    return elementwise(Term.minimum, high.reshape(), x) if high else x


@rule("IsInf")
def _is_infinite(c: Context, x: Operand, *, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    low, high = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan  # Nothing equals a NaN.
    return _of_floats(lambda v: v.equal(low).maximum(v.equal(high)), x)


@rule("LeakyRelu")
def leaky_relu(c: Context, x: Operand, *, alpha: float = 0.01) -> Operand:
    return _of_floats(lambda v: v.apply(ops.PRelu(), alpha), x)


@rule("Elu")
def _elu(c: Context, x: Operand, *, alpha: float = 1.0) -> Operand:
    return elementwise(_applying(ops.Elu(alpha=alpha)), x)


@rule("Selu")
def _selu(c: Context, x: Operand, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Operand:
    return _of_floats(lambda v: v.apply(ops.Elu(alpha=alpha)) * gamma, x)


@rule("HardSigmoid")
def _hard_sigmoid(c: Context, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return _of_floats(lambda v: (v * alpha + beta).apply(ops.Clamp(0, 1)), x)


@rule("Swish")
def _swish(c: Context, x: Operand, *, alpha: float = 1.0) -> Operand:
    return _of_floats(lambda v: v * (v * alpha).apply(ops.Logistic()), x)


@rule("com.microsoft.QuickGelu")
def _quick_gelu(c: Context, x: Operand, *, alpha: float = 1.702) -> Operand:
    return _swish(c, x, alpha=alpha)


@rule("Gelu")
def _gelu(c: Context, x: Operand, *, approximate: str = "none") -> Operand:
    expect_choice("approximate", approximate, ("none", "tanh"))
    return elementwise(_applying(ops.Gelu(approximate=approximate == "tanh")), x)


@rule("com.microsoft.FastGelu")
def _fast_gelu(c: Context, x: Operand, bias: Operand | None) -> Operand:
    return _gelu(c, elementwise(Term.__add__, x, bias) if bias else x, approximate="tanh")
