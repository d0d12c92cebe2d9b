"""Writing small .tflite files, valid or not."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import RULES

SAME, VALID = 0, 1
NONE, RELU, RELU1, RELU6 = range(4)

_SCALARS = {"?": "Bool", "b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "f": "Float32"}


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: tuple = ()
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: np.ndarray | None = None
    """The values of a constant, or those to feed to an input."""
    constant: bool = False
    name: str = ""
    signature: tuple | None = None
    fields: dict = field(default_factory=dict)
    """Further fields of the table, by slot."""

    def like(self):
        """A result of the same element type. Its stored shape is wrong, since a runtime must infer it."""
        return Tensor(self.dtype, (), self.scale, self.zero_point, self.axis)


def variable(values, dtype, scale=None, zero_point=0, **more):
    data = np.array(values, dtype, order="C")
    return Tensor(dtype, data.shape, scale, zero_point, data=data, **more)


def constant(values, dtype="int32", scale=None, zero_point=0, **more):
    return variable(values, dtype, scale, zero_point, constant=True, **more)


@dataclass
class Operator:
    name: str | int
    """A builtin's name or code. Any other name is that of a custom op."""
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    """By the name in the schema, or by slot as (format, value)."""
    version: int = 1
    options_tag: int | None = None


class Model:
    """Its inputs are the variables that no operator writes, and its outputs are the results that none reads."""

    def __init__(self, *operators):
        self.operators = operators
        read = list(dict.fromkeys(x for op in operators for x in op.inputs if x is not None))
        written = [y for op in operators for y in op.outputs]
        self.tensors = list(dict.fromkeys(read + written))
        self.inputs = [x for x in read if not x.constant and x not in written]
        self.outputs = [y for y in written if y not in read]

    @property
    def feeds(self):
        return [x.data for x in self.inputs]

    def __bytes__(self):
        constants = [x for x in self.tensors if x.constant]
        graph = {
            0: [_tensor(x, i, constants.index(x) + 1 if x.constant else 0) for i, x in enumerate(self.tensors)],
            1: self._indices(self.inputs),
            2: self._indices(self.outputs),
            3: [
                {0: ("I", i), 1: self._indices(op.inputs), 2: self._indices(op.outputs), **_options(op)}
                for i, op in enumerate(self.operators)
            ],
        }
        buffers = [{}, *({0: np.frombuffer(x.data.tobytes(), np.uint8)} for x in constants)]
        return serialize({0: ("I", 3), 1: list(map(_code, self.operators)), 2: [graph], 4: buffers})

    def _indices(self, tensors):
        return np.array([-1 if x is None else self.tensors.index(x) for x in tensors], np.int32)

    def __str__(self):
        def show(tensors):
            return ", ".join(f"{x.dtype}{list(x.shape)} {x.scale} {x.zero_point}" if x else "-" for x in tensors)

        return "; ".join(f"{op.name}({show(op.inputs)}) -> {show(op.outputs)} {op.options}" for op in self.operators)


def _tensor(x, index, buffer):
    table = {
        0: np.array(x.shape, np.int32),
        1: ("b", schema.TENSOR_TYPES.index(x.dtype)),
        2: ("I", buffer),
        3: x.name or f"t{index}",
    }
    if x.scale is not None:
        scales = np.array(x.scale, np.float32, ndmin=1)
        table[4] = {2: scales, 3: np.full(scales.shape, x.zero_point, np.int64), 6: ("i", x.axis)}
    if x.signature:
        table[7] = np.array(x.signature, np.int32)
    return table | x.fields


def _code(op):
    custom = isinstance(op.name, str) and op.name not in schema.OPERATORS
    code = op.name if isinstance(op.name, int) else schema.OPERATORS.index("CUSTOM" if custom else op.name)
    return {0: ("b", min(code, 127)), 2: ("i", op.version), 3: ("i", code)} | ({1: op.name} if custom else {})


def _options(op):
    if not op.options:
        return {}
    tag, fields = RULES[op.name].options
    slots = {name: (slot, code) for slot, (name, code, _) in enumerate(fields)}
    table = {}
    for key, value in op.options.items():
        if isinstance(key, int):
            table[key] = value
        else:
            slot, code = slots[key]
            table[slot] = np.array(value, np.int32) if code == "[i]" else (code, value)
    return {3: ("B", op.options_tag or tag), 4: table}


def serialize(root):
    """A table is a dictionary by slot of tables, lists of tables, strings, arrays and (format, number) pairs."""
    builder = flatbuffers.Builder()
    built = {}

    def build(item):
        if id(item) not in built:  # An object that occurs twice is stored once.
            built[id(item)] = build_new(item)
        return built[id(item)]

    def build_new(item):
        if isinstance(item, str):
            return builder.CreateString(item)
        if isinstance(item, np.ndarray):
            builder.Prep(16, item.nbytes)
            return builder.CreateNumpyVector(item)
        if isinstance(item, list):
            offsets = list(map(build, item))
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        offsets = {slot: build(value) for slot, value in item.items() if not isinstance(value, tuple)}
        builder.StartObject(max(item, default=-1) + 1)
        for slot, value in item.items():
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            else:
                getattr(builder, f"Prepend{_SCALARS[value[0]]}Slot")(slot, value[1], None)
        return builder.EndObject()

    builder.Finish(build(root), b"TFL3")
    return bytes(builder.Output())
