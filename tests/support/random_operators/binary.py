"""Elementwise operators with several inputs."""

import math

import numpy as np

from support.random_operators.basics import (
    IMAGE_TYPES,
    MOVED_TYPES,
    activation,
    any_shape,
    between,
    broadcast_inputs,
    copied,
    generates,
    is_quantized,
    like,
    middle,
    pick,
    real,
    result,
    scale_near,
    tensor,
    values,
)
from support.tflite_writer import Operator, Tensor, constant


@generates("ADD SUB MUL", MOVED_TYPES)
@generates("ADD MUL", ["float16"])
def arithmetic(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype)
    if dtype in ("int32", "int64"):  # Signed overflow is undefined in C++.
        for x in (a, b):
            x.data >>= 4 * x.data.itemsize + 1 if name == "MUL" else 1
    y = result(rng, dtype, {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[name](real(a), real(b)))
    options = {"activation": activation(rng)}
    if dtype == "int16" and name != "MUL":
        options["pot_scale_int16"] = powers_of_two = rng.random() < 0.3
        if powers_of_two:
            y.scale = a.scale = b.scale = 2.0**-12
            pick(rng, a, b).scale /= 2 ** between(rng, 0, 4)
            b.data, b.shape = like(rng, b, a.shape).data // 2, a.shape
    return Operator(name, [a, b], [y], options)


@generates("DIV", [*IMAGE_TYPES, "int32"])
@generates("FLOOR_DIV FLOOR_MOD", ["int8", "int16", "int32", "float32"])
@generates("FLOOR_MOD", ["int64"])
def division(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 6 if name == "DIV" else 4)
    if dtype == "int32" or (name != "DIV" and dtype != "float32"):
        b.data >>= between(rng, 2, 8 * b.data.itemsize - 3)
    b.data[b.data == (b.zero_point if name == "DIV" else 0)] += 1
    if name != "DIV":
        if dtype != "float32":  # The smallest value over -1 is undefined in C++.
            a.data = np.maximum(a.data, np.iinfo(dtype).min + 1)
        return Operator(name, [a, b], [copied(rng, a)])
    return Operator(name, [a, b], [result(rng, dtype, real(a) / real(b))], {"activation": activation(rng)})


@generates("SQUARED_DIFFERENCE", ["int8", "int32", "float32"])
def squared_difference(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 4)
    if dtype == "int32":
        a.data, b.data = a.data >> 17, b.data >> 17
    y = result(rng, dtype, (real(a) - real(b)) ** 2)
    if dtype == "int8":  # LiteRT aborts if the last multiplier reaches 1.
        y.scale = max(y.scale, max(a.scale, b.scale) ** 2 / 4000)
    return Operator(name, [a, b], [y])


@generates("PRELU", IMAGE_TYPES)
def prelu(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng, most=4))
    shape = pick(rng, x.shape, x.shape[-1:], [pick(rng, 1, size) for size in x.shape])
    alpha = tensor(rng, "int8" if dtype == "int16" else dtype, shape, 0.5)
    alpha.constant = rng.random() < 0.7
    return Operator(name, [x, alpha], [result(rng, dtype, real(x))])


@generates("POW", ["int32", "float32"])
@generates("ATAN2", ["float32"])
def power(rng, name, dtype):
    base, exponent = broadcast_inputs(rng, dtype, 4)
    if name == "ATAN2":
        exponent = like(rng, base, base.shape)
    elif dtype == "int32":
        base.data, exponent.data = np.array(base.data % 21 - 10), np.array(exponent.data % 10)
    elif rng.random() < 0.3:
        base.constant, exponent = False, constant(between(rng, 1, 6), dtype)
    else:
        base.data = np.array(np.abs(base.data))
    return Operator(name, [base, exponent], [base.like()])


@generates("ADD_N", ["int32", "float32"])
def add_n(rng, name, dtype):
    x = tensor(rng, dtype, any_shape(rng))
    return Operator(name, [x, *(like(rng, x, x.shape) for _ in range(between(rng, 1, 4)))], [x.like()])


@generates("MAXIMUM MINIMUM", MOVED_TYPES)
@generates("LOGICAL_AND LOGICAL_OR", ["bool"])
@generates("BITWISE_XOR RIGHT_SHIFT", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def stored_pair(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 4)
    b.scale, b.zero_point = a.scale, a.zero_point
    if name == "RIGHT_SHIFT":
        b.data = rng.integers(-2, 34, b.shape).astype(dtype)
    return Operator(name, [a, b], [a.like()])


@generates("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", MOVED_TYPES)
@generates("EQUAL NOT_EQUAL", ["bool"])
def comparison(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 4)
    if is_quantized(dtype):  # Values near each other, at scales so small that some fall together.
        for x in (a, b):
            x.scale, x.zero_point = scale_near(rng, pick(rng, 0.002, 0.004)), middle(dtype)
            x.data = (rng.integers(-9, 9, x.shape) + x.zero_point).astype(dtype)
    else:
        common = values(rng, dtype, 5)
        a.data, b.data = (np.array(rng.choice(common, x.shape), dtype) for x in (a, b))
    return Operator(name, [a, b], [Tensor("bool")])


@generates("SELECT SELECT_V2", [*MOVED_TYPES, "bool"])
def select(rng, name, dtype):
    a, b = broadcast_inputs(rng, dtype, 5)
    full = np.broadcast_shapes(a.shape, b.shape)
    if math.prod(full) == 1:  # LiteRT would keep the output's stored shape.
        full = (*full, 2)
    if name == "SELECT":
        a, shapes = like(rng, a, full), (full, pick(rng, full, full[:1], ()))
    else:
        shapes = full, [pick(rng, size, 1) for size in full]
        shapes = pick(rng, shapes, (b.shape, full))
    return Operator(name, [tensor(rng, "bool", shapes[1]), a, like(rng, a, shapes[0])], [a.like()])
