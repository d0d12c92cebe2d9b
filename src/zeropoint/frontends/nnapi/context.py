"""What a translation rule sees of one operation, and the table of those rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation, Element
from zeropoint.errors import InvalidInput, InvalidModel, located
from zeropoint.frontends.nnapi.model import Operand
from zeropoint.frontends.nnapi.signatures import Binding, Signature, expect_quantization
from zeropoint.frontends.program import LeadingRows, Scope, Slot
from zeropoint.ir import Op, Shape, Value

Choice = TypeVar("Choice")
Result = Value | LeadingRows

_ACTIVATIONS = dict(enumerate([Activation.NONE, Activation.RELU, Activation.RELU1, Activation.RELU6]))
_FLOAT32 = Element(np.float32)


class Context:
    """Operands are addressed by their roles in the signature. Unless a rule only moves data, it sees no float16."""

    def __init__(self, call: "Call", scope: Scope) -> None:
        self.name = call.name
        self.builder = scope.builder
        self.output_count = len(call.outputs)
        self._call = call
        self._scope = scope
        self._roles = {port.role: (port, x) for port, x in reversed(call.inputs + call.outputs)}
        self._values: dict[str, list[Value]] = {}
        for port, operand in call.inputs:
            value = scope.value(call.slots[operand])
            if port.optional and (value is None or value.type.size == 0):
                continue
            with located(port.place(operand)):
                if value is None:
                    raise InvalidInput("it is required, but is omitted")
                port.expect_rank(value.shape)
            self._values.setdefault(port.role, []).append(value)

    def __contains__(self, role: str) -> bool:
        """Whether this signature has the input, and it is not omitted."""
        return role in self._values

    def __getitem__(self, role: str) -> Value:
        if role not in self:
            raise self.invalid(role, "the other operands require it, but it is omitted")
        return self.all(role)[0]

    def all(self, role: str) -> list[Value]:
        """The tensors of a repeated input."""
        widen = not self._call.rule.moves_data
        return [self(ops.Cast(_FLOAT32), x) if widen and x.type.dtype == np.float16 else x for x in self._values[role]]

    def optional(self, role: str) -> Value | None:
        return self[role] if role in self else None  # noqa: SIM401  (there is no `get`)

    def __call__(self, op: Op, *inputs: Value) -> Value:
        return self.builder.apply(op, *inputs)

    def operand(self, role: str) -> Operand:
        return self._roles[role][1]

    def invalid(self, role: str, cause: str) -> InvalidModel:
        """An error that names an operand."""
        port, operand = self._roles[role]
        error = InvalidModel(cause)
        error.places.append(port.place(operand))
        return error

    def shaped(self, role: str, *shape: int | None) -> Value:
        """An input that must have this shape, in which None is any size."""
        value = self[role]
        wanted = Slot(role, value.element, shape)
        if not wanted.fits(value.shape):
            raise self.invalid(role, f"the shape must be {wanted.declared}, not {list(value.shape)}")
        return value

    def expect_quantization(self, role: str, scale: float, zero_point: int) -> None:
        """Require these parameters of an operand, if its type is quantized."""
        port, operand = self._roles[role]
        if operand.type.is_quantized:
            with located(port.place(operand)):
                expect_quantization(operand, scale, zero_point)

    def array(self, role: str) -> np.ndarray:
        """The contents of a parameter. If they arrive at run time, the graph is specialized for them."""
        return self._scope.contents(self._values[role][0])

    def integers(self, role: str, *shape: int) -> list[int]:
        if shape:
            self.shaped(role, *shape)
        return self.array(role).ravel().tolist()

    def scalar(self, role: str, default: float | None = None) -> Any:
        """A bool, int or float parameter, or the default if the signature lacks it."""
        return self.array(role).item() if role in self else default

    def at_least(self, role: str, least: float, default: float | None = None) -> Any:
        value = self.scalar(role, default)
        if not value >= least:
            raise self.invalid(role, f"it must be at least {least}, not {value}")
        return value

    def positive(self, role: str, default: float | None = None) -> Any:
        value = self.scalar(role, default)
        if not value > 0:
            raise self.invalid(role, f"it must be positive, not {value}")
        return value

    def pair(self, role: str, default: float | None = None) -> tuple[Any, Any]:
        """A positive parameter that is given once for the height and once for the width."""
        return self.positive(f"{role}_height", default), self.positive(f"{role}_width", default)

    def choice(self, role: str, choices: Mapping[int, Choice]) -> Choice:
        code = self.scalar(role)
        if code not in choices:
            raise self.invalid(role, f"it must be one of {list(choices)}, not {code}")
        return choices[code]

    def axis(self, rank: int) -> int:
        """The position of the axis, which is the last if the signature has none."""
        axis = self.scalar("axis", -1)
        if not -rank <= axis < rank:
            raise self.invalid("axis", f"axis {axis} does not exist at rank {rank}")
        return axis % rank

    @property
    def activation(self) -> Activation:
        return self.choice("activation", _ACTIVATIONS)

    def element(self, role: str) -> Element:
        """The element type that the rule must give an output."""
        declared = self._call.slots[self.operand(role)].element
        return _FLOAT32 if declared.is_float and not self._call.rule.moves_data else declared

    @property
    def output(self) -> Element:
        return self.element("output")

    def image(self, role: str = "input") -> Value:
        """An input as NHWC."""
        return self(ops.Transpose((0, 2, 3, 1)), self[role]) if self.scalar("nchw") else self[role]

    def in_layout(self, image: Value) -> Value:
        """An NHWC result in the operation's layout."""
        return self(ops.Transpose((0, 3, 1, 2)), image) if self.scalar("nchw") else image

    def reshape(self, x: Value, shape: Shape) -> Value:
        """NNAPI has no tensors of rank 0: where no axis is left, one of size 1 stands in."""
        shape = shape or (1,)
        return x if x.shape == shape else self(ops.Reshape(shape), x)


Translation = Callable[[Context], Result | Sequence[Result]]


@dataclass(frozen=True)
class Rule:
    translate: Translation
    signatures: tuple[Signature, ...]
    moves_data: bool


@dataclass(frozen=True)
class Call:
    """An operation that fits a signature of its rule."""

    name: str
    rule: Rule
    inputs: Binding
    outputs: Binding
    slots: Mapping[Operand, Slot]

    def translate(self, scope: Scope) -> list[Result]:
        """A rule may give more results than the operation has outputs, where the last ones are optional."""
        results = self.rule.translate(Context(self, scope))
        results = results if isinstance(results, Sequence) else [results]
        pairs = zip(results, self.outputs, strict=False)
        return [_as_declared(scope, result, self.slots[operand].element) for result, (_, operand) in pairs]


def _as_declared(scope: Scope, result: Result, declared: Element) -> Result:
    if isinstance(result, LeadingRows):
        return LeadingRows(_narrowed(scope, result.padded, declared), result.count)
    return _narrowed(scope, result, declared)


def _narrowed(scope: Scope, value: Value, declared: Element) -> Value:
    if value.element == declared:
        return value
    assert value.element == _FLOAT32 and declared.is_float, f"a rule gave {value.element} for {declared}"
    return scope.builder.apply(ops.Cast(declared), value)


RULES: dict[str, Rule] = {}


def rule(
    names: str, main_types: str, *signatures: str, moves_data: bool = False
) -> Callable[[Translation], Translation]:
    """Register the translation of some operations. `signatures` explains the notation."""

    def register(translate: Translation) -> Translation:
        parsed = tuple(Signature.parse(main_types, text) for text in signatures)
        RULES.update(dict.fromkeys(names.split(), Rule(translate, parsed, moves_data)))
        return translate

    return register
