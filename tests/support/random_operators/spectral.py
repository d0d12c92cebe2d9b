"""The Fourier transform, and complex numbers."""

from support.random_operators.basics import any_shape, between, generates, pick, tensor
from support.tflite_writer import Operator, Tensor, constant, variable


@generates("RFFT2D", ["float32"])
def fourier(rng, name, dtype):
    lengths = [pick(rng, 1, 1, 2, 8), 2 ** between(rng, 1, 8)]
    shape = [*between(rng, 1, 5, between(rng, 0, 2)), *(pick(rng, n, between(rng, 1, 2 * n)) for n in lengths)]
    return Operator(name, [tensor(rng, dtype, shape), constant(lengths)], [Tensor("complex64")])


@generates("REAL IMAG COMPLEX_ABS CAST", ["complex64"])
def parts(rng, name, dtype):
    pairs = rng.normal(0, 3, (2, *any_shape(rng)))
    return Operator(name, [variable(pairs[0] + 1j * pairs[1], dtype)], [Tensor("float32")])
