"""Mutated dumps of one small model, for `diff`."""

import functools
import io

import numpy as np

import zeropoint
from support.fuzzing import values
from support.random_operators import pick
from support.tflite_writer import SAME, Model, Operator, Tensor, constant


@functools.cache
def model():
    x, y = Tensor("int8", (1, 3, 3, 2), 0.5, 1, signature=(-1, 3, 3, 2)), Tensor("int8", (1, 3, 3, 2), 2.0, -3)
    weights, bias = constant(np.arange(16).reshape(2, 2, 2, 2) - 7, "int8", 0.25), constant([5, -9], "int32", 0.125)
    convolution = Operator("CONV_2D", [x, weights, bias], [y], {"padding": SAME, "stride_h": 1, "stride_w": 1})
    return bytes(Model(convolution, Operator("DEQUANTIZE", [y], [Tensor("float32", y.shape)])))


@functools.cache
def tensors():
    return zeropoint.load(model(), "reference").trace(np.arange(18, dtype=np.int8).reshape(1, 3, 3, 2))


def _encoded(array, suffix):
    if suffix == ".hex":
        return "\n".join(x.tobytes()[::-1].hex() for x in array.ravel()).encode()
    if suffix == ".bin":
        return array.tobytes()
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def mutant(rng):
    """The contents of a folder, by name."""
    arrays = {str(key): array for key, array in tensors().items()}
    key = pick(rng, *arrays)
    match rng.integers(6):
        case 0:
            arrays[key] = values.elements(rng, arrays[key])
        case 1:
            arrays[key] = values.refitted(arrays[key], values.shape(rng, arrays[key].shape))
        case 2:
            arrays[key] = arrays[key].astype(pick(rng, *"?BhiefdFSUV", ">f4", "M8[s]", "i1,i1"))
        case 3:
            arrays[pick(rng, "in0", "out0", "t1", "2", "-1", "9" * 30, "é", "²")] = arrays.pop(key)
    if (suffix := pick(rng, ".npz", ".npz", ".npy", ".npy", ".bin", ".hex")) == ".npz":
        pick(rng, np.savez, np.savez_compressed)(file := io.BytesIO(), **arrays)
        folder = {"dump.npz": file.getvalue()}
    else:
        folder = {name + suffix: _encoded(array, suffix) for name, array in arrays.items()}
    if rng.random() < 0.5 or list(map(id, arrays.values())) == list(map(id, tensors().values())):
        name = pick(rng, *folder)
        folder[name] = values.damaged(rng, folder[name])
    return folder
