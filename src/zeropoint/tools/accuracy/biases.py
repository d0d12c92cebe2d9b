"""A layer's bias counts input scale * weight scale. Runtimes assume so, whatever scale the bias declares."""

from dataclasses import dataclass

import numpy as np

from zeropoint.arithmetic import Element
from zeropoint.frontends.tflite import parse
from zeropoint.frontends.tflite.model import OperatorRecord, TensorRecord

_LAYERS = {"CONV_2D": (0, 2), "DEPTHWISE_CONV_2D": (0, 2), "FULLY_CONNECTED": (0, 2), "TRANSPOSE_CONV": (2, 3)}
"""The positions of the input and the bias. The weights come second."""

_TOLERANCE = 0.01


@dataclass(frozen=True)
class StaleBias:
    """A bias that was quantized for another scale of its layer's input."""

    operator: int
    name: str
    input_tensor: int
    factor: float
    """How many times its declared value a runtime takes it to be."""


def bias_of(operator: OperatorRecord) -> tuple[TensorRecord, TensorRecord, np.ndarray] | None:
    """A quantized layer's input, its bias, and the scales in which that counts."""
    if operator.origin.name not in _LAYERS:
        return None
    x, bias, weights = map(dict(enumerate(operator.inputs)).get, (*_LAYERS[operator.origin.name], 1))
    if not (x and bias and weights and x.scales.size == 1 and x.element().is_quantized and weights.scales.size):
        return None
    return x, bias, np.maximum(x.scales * weights.scales, np.finfo(np.float32).smallest_subnormal)


def with_fitting_biases(model: bytes) -> tuple[bytes, list[StaleBias]]:
    """A .tflite file in which each stale bias is quantized again, and which those were."""
    data, stale = bytearray(model), []
    for operator in parse(data)[0].operators:  # type: ignore[arg-type]  # The records are then writable views.
        if not (found := bias_of(operator)):
            continue
        x, bias, scales = found
        if bias.data is None or bias.sparsity or bias.scales.shape != scales.shape or not (bias.scales > 0).all():
            continue
        factors, values = scales.astype(np.float64) / bias.scales, bias.array()
        is_uniform = np.allclose(factors, factors[0], rtol=_TOLERANCE, atol=0)
        if is_uniform and abs(factors[0] - 1) > _TOLERANCE and bias.dtype in ("int32", "int64") and values.any():
            fitting = Element(bias.dtype).saturate(np.rint(values / factors[0]))
            bias.data[:], bias.scales[:] = fitting.ravel().view(np.uint8), scales
            stale.append(StaleBias(operator.origin.index, operator.origin.name, x.index, float(factors[0])))
    return bytes(data), stale
