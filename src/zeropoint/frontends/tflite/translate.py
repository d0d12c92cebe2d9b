"""From the records of a .tflite file to a graph."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Arithmetic
from zeropoint.errors import InvalidModel, UnsupportedModel, UnsupportedParts, located
from zeropoint.frontends.tflite import rules  # noqa: F401  (it fills RULES)
from zeropoint.frontends.tflite.context import RULES, VARIANTS, Context
from zeropoint.frontends.tflite.model import OperatorRecord, Subgraph, TensorRecord
from zeropoint.ir import Builder, Graph, Shape, Value


@dataclasses.dataclass(frozen=True)
class Translator:
    """Makes the graph of a model for given input shapes. The shapes of all other tensors are inferred."""

    subgraph: Subgraph
    arithmetic: Arithmetic
    source: str

    @property
    def signatures(self) -> list[list[int | None]]:
        return [[None if size < 0 else size for size in record.signature] for record in self.subgraph.inputs]

    def graph_for(self, shapes: Sequence[Shape]) -> Graph:
        graph = _Translation(self.subgraph, self.arithmetic).run(shapes)
        resizer = self if any(None in signature for signature in self.signatures) else None
        return dataclasses.replace(graph, source=self.source, arithmetic=self.arithmetic.name, resizer=resizer)


_UNCOMPILED = "use the .tflite file that was given to that compiler"
_CUSTOM_KINDS = {
    "Flex": ("a TensorFlow op (Flex), which needs TensorFlow itself", "convert the model without SELECT_TF_OPS"),
    "edgetpu-custom-op": ("a program made by the Edge TPU compiler", _UNCOMPILED),
    "ethos-u": ("a program made by the Vela compiler for the Ethos-U", _UNCOMPILED),
}


def _unknown_operator(custom_name: str | None) -> UnsupportedModel:
    if custom_name is None:
        return UnsupportedModel("this operator is not supported")
    for prefix, (kind, hint) in _CUSTOM_KINDS.items():
        if custom_name.startswith(prefix):
            return UnsupportedModel(f"this is {kind}", hint)
    return UnsupportedModel(
        "custom ops are not supported, since their code is not in the file", "convert the model with builtin ops only"
    )


class _AlreadyReported(Exception):
    """An operator reads a tensor that is unknown because of an earlier refusal."""


class _Translation:
    def __init__(self, subgraph: Subgraph, arithmetic: Arithmetic) -> None:
        self._subgraph = subgraph
        self._arithmetic = arithmetic
        self._builder = Builder()
        self._values: dict[TensorRecord, Value] = {}
        self._unsupported: list[UnsupportedModel] = []
        self._lost: set[TensorRecord] = set()

    def run(self, shapes: Sequence[Shape]) -> Graph:
        for record, shape in zip(self._subgraph.inputs, shapes, strict=True):
            try:
                element = record.element()
                with located(record):
                    self._define(record, self._builder.input(record.name, shape, element.dtype, element.quantization))
            except UnsupportedModel as error:
                self._unsupported.append(error)
                self._lost.add(record)
        for operator in self._subgraph.operators:
            self._translate_or_note(operator)
        if self._unsupported:
            raise UnsupportedParts(self._unsupported)
        outputs = self._subgraph.outputs
        if not outputs:
            raise InvalidModel("the model has no outputs")
        return self._builder.build(*map(self._value_of, outputs), names=[record.name for record in outputs])

    def _translate_or_note(self, operator: OperatorRecord) -> None:
        """Carry on past an unsupported operator, so that all of them are reported at once."""
        try:
            with self._builder.operator(operator.origin):
                self._translate(operator)
            return
        except UnsupportedModel as error:
            self._unsupported.append(error)
        except _AlreadyReported:
            pass
        except InvalidModel:
            if not self._unsupported:  # Otherwise the fault may be that of a stand-in's declared shape.
                raise
        for record in operator.outputs:
            try:
                self._values[record] = Value(record.type(), record.name)
            except (UnsupportedModel, InvalidModel):
                self._lost.add(record)

    def _translate(self, operator: OperatorRecord) -> None:
        rule = RULES.get(operator.origin.name)
        if rule is None:
            raise _unknown_operator(operator.custom_name)
        if operator.version < 1:
            raise InvalidModel(f"op versions start at 1, but this one is {operator.version}")
        if operator.version > rule.newest_version:
            raise UnsupportedModel(f"op version {operator.version} is not supported, only up to {rule.newest_version}")
        least, most = rule.inputs
        if not least <= len(operator.inputs) <= (most or len(operator.inputs)):
            wanted = least if most == least else f"{least} or more" if most is None else f"{least} to {most}"
            raise InvalidModel(f"it has {len(operator.inputs)} inputs, but takes {wanted}")
        if not operator.outputs:
            raise InvalidModel("it has no outputs")

        context = Context(self._builder, self._arithmetic, operator, rule.read_options(operator), self._value_of)
        result = VARIANTS.get((self._arithmetic.name, operator.origin.name), rule.translate)(context)
        results = [result] if isinstance(result, Value) else result
        if len(results) != len(operator.outputs):
            raise InvalidModel(f"it has {len(operator.outputs)} outputs, but gives {len(results)}")
        for record, value in zip(operator.outputs, results, strict=True):
            self._define(record, self._as_declared(record, value))

    def _as_declared(self, record: TensorRecord, value: Value) -> Value:
        """LiteRT's data-moving kernels copy bytes, even if the output is quantized unlike the input."""
        declared = record.element()
        if declared.dtype != value.type.dtype:
            raise InvalidModel(f"its result is {value.type.dtype}, but {record} is declared as {declared.dtype}")
        return value if declared == value.element else self._builder.apply(ops.Reinterpret(declared), value)

    def _define(self, record: TensorRecord, value: Value) -> None:
        if record in self._values:
            raise InvalidModel(f"{record} is written twice")
        self._values[record] = value
        self._builder.trace_as(record.index, value)

    def _value_of(self, record: TensorRecord) -> Value:
        if record in self._lost:
            raise _AlreadyReported
        if record not in self._values:
            if record.data is None and record.type().size:
                raise InvalidModel(f"{record} is read, but is not an input, a constant or an earlier result")
            declared = record.type()
            data = record.array() if declared.size else np.zeros(declared.shape, declared.dtype)
            self._values[record] = self._builder.constant(data, declared.quantization, record.name)
        return self._values[record]
