"""Reductions and normalizations."""

import numpy as np

from support.random_operators.basics import (
    IMAGE_TYPES,
    LAYER_TYPES,
    MOVED_TYPES,
    any_shape,
    axis_of,
    between,
    channel_count,
    generates,
    is_quantized,
    middle,
    pick,
    real,
    result,
    tensor,
    values,
)
from support.tflite_writer import Operator, Tensor, constant


@generates("SOFTMAX", [*IMAGE_TYPES, "int8 to int16", "uint8 to int16"])
def softmax(rng, name, dtype):
    dtype, output = dtype.split()[0], dtype.split()[-1]
    x = tensor(rng, dtype, (*between(rng, 1, 5, between(rng, 0, 3)), between(rng, 2, 40)), pick(rng, 0.5, 2, 4))
    y = x.like() if dtype == "float32" else Tensor(output, (), 1 / 256 ** np.dtype(output).itemsize)
    if dtype == "int16":
        y.scale = 2.0**-15
    elif is_quantized(output):
        y.zero_point = np.iinfo(output).min
    return Operator(name, [x], [y], {"beta": pick(rng, 1.0, rng.uniform(0.1, 3))})


@generates("MEAN", MOVED_TYPES)
def mean(rng, name, dtype):
    shape = pick(rng, any_shape(rng), (between(rng, 1, 2), *between(rng, 1, 9, 2), channel_count(rng)))
    axes = [axis_of(rng, len(shape)) for _ in range(between(rng, 0, 3))]
    axes = pick(rng, axes, [1, 2]) if len(shape) == 4 else axes
    x = tensor(rng, dtype, shape)
    if dtype == "int64":
        x.data >>= 16
    y = pick(rng, x.like(), result(rng, dtype, real(x).mean(tuple({axis % len(shape) for axis in axes}))))
    return Operator(name, [x, constant(axes)], [y], {"keep_dims": pick(rng, False, True)})


@generates("ARG_MAX ARG_MIN", [*LAYER_TYPES, "int32", "bool"])
def arg_max(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    x.data = rng.choice(values(rng, dtype, pick(rng, 3, 100)), x.shape).astype(dtype)  # With many ties.
    axis = constant(pick(rng, -1, [axis_of(rng, len(x.shape))]), pick(rng, "int32", "int64"))
    output, code = pick(rng, ("int32", 2), ("int64", 4))
    return Operator(name, [x, axis], [Tensor(output)], {"output_type": code})


@generates("LOG_SOFTMAX L2_NORMALIZATION", LAYER_TYPES)
def normalization(rng, name, dtype):
    x = tensor(rng, dtype, (*between(rng, 1, 5, between(rng, 0, 3)), between(rng, 2, 70)), pick(rng, 0.5, 4, 30))
    scale, zero_point = (1 / 16, middle(dtype) + 127) if name == "LOG_SOFTMAX" else (1 / 128, middle(dtype))
    y = Tensor(dtype, (), scale, zero_point) if is_quantized(dtype) else x.like()
    return Operator(name, [x], [y], {} if name == "LOG_SOFTMAX" else {"activation": 0})


@generates("LOCAL_RESPONSE_NORMALIZATION", ["float32"])
def local_response_normalization(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng, 4, 4))
    options = dict(zip(["bias", "alpha", "beta"], rng.uniform(0.1, 1, 3), strict=True))
    return Operator(name, [x], [x.like()], options | {"radius": between(rng, 0, 6)})


@generates("REDUCE_MAX REDUCE_MIN SUM", MOVED_TYPES)
@generates("REDUCE_PROD", ["int32", "int64", "float32"])
@generates("REDUCE_ANY REDUCE_ALL", ["bool"])
def reduction(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng, most=4))
    axes = [axis_of(rng, len(x.shape)) for _ in range(between(rng, 0, 3))]
    if dtype == "float32":  # Nothing cancels or overflows.
        x.data = rng.uniform(0.9, 1.1, x.shape).astype(dtype)
    elif name in ("REDUCE_PROD", "REDUCE_ALL"):
        x.data = ~x.data if dtype == "bool" else x.data | 1
    y = result(rng, dtype, real(x).sum(tuple({axis % len(x.shape) for axis in axes}))) if name == "SUM" else x.like()
    return Operator(name, [x, constant(axes)], [y], {"keep_dims": pick(rng, False, True)})


@generates("CUMSUM", ["int32", "int64", "float32"])
def cumulative_sum(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    options = {"exclusive": pick(rng, False, True), "reverse": pick(rng, False, True)}
    return Operator(name, [x, constant(axis_of(rng, len(x.shape)))], [x.like()], options)


@generates("REDUCE_PROD", ["int8", "int16"])
def quantized_product(rng, name, dtype):
    x = tensor(rng, dtype, (between(rng, 1, 3), channel_count(rng), between(rng, 1, 2)), 1.0)
    axes = pick(rng, (0,), (2,), (2, 0))
    return Operator(name, [x, constant(axes)], [result(rng, dtype, real(x).prod(axes))], {"keep_dims": False})
