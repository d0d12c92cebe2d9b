"""Where TensorFlow Lite for Microcontrollers differs from LiteRT's reference kernels by more than a `Rounding`."""

from dataclasses import replace

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation
from zeropoint.frontends.tflite.context import Context, variant
from zeropoint.frontends.tflite.variants import usual
from zeropoint.ir import Value
from zeropoint.ops.checks import expect_per_tensor
from zeropoint.ops.fixed_sigmoids import FixedLogistic, FixedTanh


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


@variant("tflm", "RELU6")
def _relu6(c: Context) -> Value:
    """It clamps the stored values in the input's quantization, whatever the output's is."""
    x = c.input(0)
    if not x.element.is_quantized:
        return usual(c)
    expect_per_tensor("input", x.type)
    return c.builder.apply(ops.Clamp(*Activation.RELU6.bounds(x.element)), x)
