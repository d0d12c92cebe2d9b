"""Mutated .tflite files: generated models whose records are changed, and whole files that are patched in place."""

import copy
import functools
import io
import struct
import zipfile
from unittest import mock

import numpy as np

import zeropoint
from support import recurrent, stateful
from support.fuzzing import values
from support.needs import shared
from support.random_operators import GENERATORS, pick
from support.tflite_writer import Model, Operator, Tensor, constant, sparse, variable
from zeropoint.frontends.tflite import flatbuffer, schema
from zeropoint.frontends.tflite.context import RULES
from zeropoint.frontends.tflite.metadata import read_metadata
from zeropoint.frontends.tflite.writer import serialize

_DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64".split()
_REAL_MODELS = "dilated_conv_float32 lstm_mnist_int8 tiny_kws_int8 kws_ds_cnn_16x8 vad_streaming_int8".split()
_SINGLE_OPERATORS = list(GENERATORS.values())


def _recurrent(rng):
    kind, features = pick(rng, *recurrent.KINDS), (rng.random(4) < 0.4).tolist()
    match rng.integers(3):
        case 0:
            return recurrent.svdf(rng, kind)
        case 1:
            name = pick(rng, "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
            return recurrent.rnn(rng, name, pick(rng, "float", "hybrid"))
    return recurrent.lstm(rng, pick(rng, "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), kind, 4, *features)


def _calls():
    def number():
        return Tensor("int32", (2,))

    branches = [Model(Operator(name, [number(), constant([10, 10])], [number()])) for name in ("ADD", "MUL")]
    choice = Operator("IF", [variable([True], "bool"), variable([1, 2], "int32")], [number()], {"then": 1, "else": 2})
    call = Operator("STABLEHLO_COMPOSITE", choice.outputs, [number()], {"name": "add", "subgraph": 1})
    return Model(choice, call, subgraphs=branches)


def counted_loop():
    def carried():
        return [Tensor("int32", (1,)), Tensor("int8", (2, 3), 0.5, 3)]

    tested, given, results = carried(), carried(), carried()
    condition = Model(Operator("LESS", [tested[0], constant([4])], [Tensor("bool", (1,))]), inputs=tested)
    body = Model(Operator("ADD", [given[0], constant([1])], results[:1]), Operator("ADD", given[1:] * 2, results[1:]))
    first = [constant([0]), variable(np.ones((2, 3)), "int8", 0.5, 3)]
    return Model(Operator("WHILE", first, carried(), {"condition": 1, "body": 2}), subgraphs=[condition, body])


def _compact_weights():
    stored, dense = sparse(np.eye(4, 8), "float32", block=2), Tensor("float32", (4, 8))
    x, packed = variable(np.ones((1, 8)), "int8", 0.5), constant(np.eye(4, 8), "int4", 0.5)
    return Model(
        Operator("DENSIFY", [stored], [dense]),
        Operator("ADD", [variable(np.ones(8), "float32"), dense], [Tensor("float32")]),
        Operator("FULLY_CONNECTED", [x, packed], [x.like()]),
    )


_PROGRAMS = [stateful.two_signatures, lambda: stateful.counting_loop(3), _calls, counted_loop, _compact_weights]


def _with_metadata():
    normalization = {0: ("B", 1), 1: {0: np.float32([100]), 1: np.float32([50])}}
    ends = {2: [{0: "photo", 4: [normalization]}], 3: [{0: "colour", 6: [{0: "names.txt", 2: ("b", 2)}]}]}
    mean = Operator("MEAN", [Tensor("float32", (1, 2, 2, 3)), constant([1, 2])], [Tensor("float32", (1, 3))])
    file = io.BytesIO(bytes(Model(mean, metadata={"TFLITE_METADATA": serialize({0: "Colours", 3: [ends]}, b"M001")})))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("names.txt"), "red\ngreen\nblue\n", zipfile.ZIP_DEFLATED)
    return file.getvalue()


def generated(rng):
    """A generated model in which tensors, options, operators or their wiring are changed. The container is sound."""
    kind = rng.random()
    model = pick(rng, *_PROGRAMS)() if kind < 0.1 else None
    model = model or Model(_recurrent(rng) if kind < 0.14 else pick(rng, *_SINGLE_OPERATORS)(rng))
    if rng.random() < 0.04:
        return bytes(_enlarged(rng, model))
    for _ in values.times(rng):
        part = pick(rng, model, *model.subgraphs)
        pick(rng, _change_tensor, _change_tensor, _change_alike, _change_option, _change_operator)(rng, part)
    for key, (number, *names) in list(model.signatures.items()):
        part = [model, *model.subgraphs][number]
        if list(map(len, names)) != [len(part.inputs), len(part.outputs)]:
            del model.signatures[key]
    return bytes(model)


def _change_tensor(rng, model):
    x = pick(rng, *model.tensors)
    match rng.integers(10):
        case 0 | 1:
            _reshape(x, values.shape(rng, x.shape))
        case 2:
            _retype(x, pick(rng, *_DTYPES))
        case 3:
            x.scale = (
                None if rng.random() < 0.1 else values.elements(rng, np.float32(x.scale if np.any(x.scale) else 1))
            )
        case 4:
            x.zero_point = values.integer(rng)
        case 5 if x.shape and 0 < x.shape[axis := rng.integers(len(x.shape))] < 100:
            x.axis, x.scale, x.zero_point = pick(rng, axis, axis, -1, 9), rng.random(x.shape[axis]), 0
        case 6:
            x.signature, x.is_state = tuple(pick(rng, -1, size) for size in x.shape), rng.random() < 0.3
        case 7 if x.data is not None:
            x.constant = not x.constant
            model.inputs = [y for y in model.inputs if y is not x] + [x] * (not x.constant)
        case _:
            x = pick(rng, *[y for y in model.tensors if y.constant] or [x])
            x.data = None if x.data is None else values.elements(rng, x.data)


def _change_alike(rng, model):
    """Change every tensor that has one type or size, so that they still agree."""
    x = pick(rng, *model.tensors)
    if x.shape and rng.random() < 0.7:
        old = pick(rng, *x.shape)
        new = values.integer(rng, old, "int32")
        for y in model.tensors:
            _reshape(y, [new if size == old else size for size in y.shape])
    else:
        old, new = x.dtype, pick(rng, *_DTYPES)
        for y in model.tensors:
            _retype(y, new if y.dtype == old else y.dtype)


def _enlarged(rng, model):
    """A constant that has to grow becomes an input, so that the file stays small."""
    old, new = values.enlargement(rng, [tuple(x.shape) for x in model.tensors])
    for x in model.tensors:
        if old in x.shape and not (x.constant and x.dtype in ("int32", "int64") and x.scale is None):
            model.inputs, x.constant = model.inputs + [x] * x.constant, False
            _reshape(x, [new if size == old else size for size in x.shape])
            x.scale = None if x.scale is None else np.ravel(x.scale)[0]
            x.zero_point = np.ravel(x.zero_point)[0]
    model.signatures = {}
    return model


def _reshape(x, shape):
    if x.constant and tuple(shape) != x.shape:
        x.data = values.refitted(x.data, shape)
    x.shape = tuple(shape)


def _retype(x, dtype):
    if x.data is not None and dtype != x.dtype:
        x.data = values.refitted(x.data, x.data.shape, dtype)
    x.dtype = dtype


def _change_option(rng, model):
    op = pick(rng, *model.operators)
    if isinstance(op.custom_options, dict) and op.custom_options:
        name = pick(rng, *op.custom_options)
        op.custom_options[name] = pick(rng, values.integer(rng), values.integer(rng), values.real(rng), "text")
    elif op.name in RULES and RULES[op.name].options.fields:
        name, code, _ = pick(rng, *RULES[op.name].options.fields)
        if code == "str":
            op.options[name] = pick(rng, "", "total", "\0")
        elif code.startswith("["):
            op.options[name] = values.items(
                rng, op.options.get(name, []), lambda x: values.number(rng, np.array(x), code[1])
            )
        else:
            op.options[name] = values.number(rng, op.options.get(name, 0), code)
    else:
        _change_tensor(rng, model)


def _change_operator(rng, model):
    op = pick(rng, *model.operators)
    match rng.integers(6):
        case 0:
            op.inputs = values.items(rng, op.inputs, lambda _: pick(rng, None, *model.tensors))
        case 1:
            ends = pick(rng, op, model)
            ends.outputs = values.items(rng, ends.outputs, lambda _: pick(rng, *model.tensors))
        case 2:
            model.operators = values.items(rng, model.operators, lambda _: copy.copy(op)) or [op]
        case 3:
            for x in model.inputs:
                x.constant = x.data is not None
            model.inputs = [x for x in model.inputs if not x.constant]
        case _:
            fitting = [name for name, rule in RULES.items() if rule.inputs[0] == len(op.inputs)]
            op.name, op.options = pick(rng, "ADD", *(name for name in fitting if name in schema.OPERATORS)), {}


@functools.cache
def files():
    """Small files of every kind, each with the places of the numbers that the reader takes from it."""
    rng = np.random.default_rng(0)
    detectors = [generate for (name, _), generate in GENERATORS.items() if name not in schema.OPERATORS]
    made = [*(make() for make in _PROGRAMS), *(Model(generate(rng)) for generate in detectors)]
    made += [Model(pick(rng, *_SINGLE_OPERATORS)(rng)) for _ in range(20)]
    real = [shared(f"models/tflite/{name}.tflite").read_bytes() for name in _REAL_MODELS]
    return [(data, _numbers(data)) for data in [*map(bytes, made), *[_with_metadata()] * 4, *real]]


def _numbers(data):
    """Offsets, lengths and fields, and the items of short lists, as (position, format)."""
    places, items = {}, flatbuffer.Table._items

    def unpack(code, content, position, real=flatbuffer._unpack):
        places[data.find(content) + position] = code
        return real(code, content, position)

    def listed(table, slot, item_bytes):
        start, content = items(table, slot, item_bytes)
        if len(content) <= 64 and table._data is data:
            places.update(dict.fromkeys(range(start, start + len(content) - 3, 4), "i"))
        return start, content

    with mock.patch.object(flatbuffer, "_unpack", unpack), mock.patch.object(flatbuffer.Table, "_items", listed):
        zeropoint.read(data)
        read_metadata(data)
    return list(places.items())


def patched(rng):
    """A file in which an offset, a length or a field has another value, or in which any bytes are damaged."""
    data, numbers = pick(rng, *files())
    data = bytearray(data)
    if rng.random() < 0.25:
        return values.damaged(rng, data)
    for _ in values.times(rng):
        position, code = pick(rng, *numbers)
        (old,) = struct.unpack_from(f"<{code}", data, position)
        struct.pack_into(f"<{code}", data, position, values.number(rng, old, code))
    return bytes(data)
