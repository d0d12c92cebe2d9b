"""Building small NNAPI models from arrays."""

from dataclasses import dataclass

import numpy as np

from zeropoint import nnapi

_SCALARS = {bool: "BOOL", int: "INT32", float: "FLOAT32"}
_TENSORS = {"float32": "TENSOR_FLOAT32", "float16": "TENSOR_FLOAT16", "int32": "TENSOR_INT32", "bool": "TENSOR_BOOL8"}


@dataclass(frozen=True)
class Typed:
    """An operand of any type. One without data is omitted, or is an output."""

    type: str
    scale: float = 0.0
    zero_point: int = 0
    data: np.ndarray | None = None


def constant(model, value):
    """A Python scalar, or a list of integers."""
    if isinstance(value, list):
        return model.operand("TENSOR_INT32", np.shape(value), value=value)
    return model.operand(_SCALARS[type(value)], value=value)


def one_operation(name, arguments, outputs=("TENSOR_FLOAT32",)):
    """A model and its input arrays. Arrays become inputs, None an omitted float tensor, and the rest constants."""
    model, inputs, arrays = nnapi.Model(), [], []

    def operand(x):
        if x is None or isinstance(x, np.ndarray):
            x = Typed("TENSOR_FLOAT32" if x is None else _TENSORS[x.dtype.name], data=x)
        if not isinstance(x, Typed):
            return constant(model, x)
        if x.data is None:
            return model.operand(x.type, (), x.scale, x.zero_point, omitted=True)
        inputs.append(model.operand(x.type, x.data.shape, x.scale, x.zero_point))
        arrays.append(x.data)
        return inputs[-1]

    operands = list(map(operand, arguments))
    types = (y if isinstance(y, Typed) else Typed(y) for y in outputs)
    results = [model.operand(y.type, (), y.scale, y.zero_point) for y in types]
    model.operation(name, operands, results)
    model.identify(inputs, results)
    return model, arrays


def floats(*shape):
    return np.ones(shape, np.float32)
