"""Where TensorFlow Lite for Microcontrollers differs from LiteRT's reference kernels by more than a `Rounding`."""

from dataclasses import replace

import numpy as np

from zeropoint.frontends.tflite.context import RULES, Context, variant
from zeropoint.ir import Value
from zeropoint.ops.fixed_sigmoids import FixedLogistic, FixedTanh
from zeropoint.ops.terms import Term


def usual(c: Context) -> Value:
    """The translation that the operator has where an arithmetic has none of its own."""
    y = RULES[c.record.origin.name].translate(c)
    y = y.value if isinstance(y, Term) else y
    assert isinstance(y, Value)
    return y


@variant("tflm", "ADD")
@variant("tflm", "SUB")
def _sum(c: Context) -> Value:
    """There is no shorter way for int16 scales that are powers of two."""
    return usual(replace(c, options=c.options | {"pot_scale_int16": False}))


@variant("tflm", "LOGISTIC")
@variant("tflm", "TANH")
def _sigmoid(c: Context) -> Value:
    if c.output.dtype != np.int8:
        return usual(c)
    op = FixedLogistic if c.record.origin.name == "LOGISTIC" else FixedTanh
    return c.builder.apply(op(c.output), c.input(0))
