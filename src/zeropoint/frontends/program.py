"""A model that may not be one static graph, in terms that every format shares.

A front end describes each operator as a step. The runtime translates steps once it knows their input shapes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from zeropoint.arithmetic import Element
from zeropoint.ir import Builder, Origin, Shape, Value


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of the user's model. One that has no constant, is no input and is never written is omitted."""

    label: str
    """What errors call it."""
    element: Element
    dimensions: tuple[int | None, ...] | None
    """None stands for any size, or for any rank."""
    constant: np.ndarray | None = field(default=None, repr=False)

    def fits(self, shape: Shape) -> bool:
        if self.dimensions is None:
            return True
        return len(shape) == len(self.dimensions) and all(
            size in (None, actual) for size, actual in zip(self.dimensions, shape, strict=True)
        )

    @property
    def declared(self) -> str:
        """The dimensions, as errors show them."""
        if self.dimensions is None:
            return "any"
        return f"[{', '.join('any' if size is None else str(size) for size in self.dimensions)}]"


class Scope(Protocol):
    """What a step sees while it is translated."""

    @property
    def builder(self) -> Builder: ...

    def value(self, slot: Slot) -> Value | None:
        """The tensor in a slot, or None if it is omitted."""

    def contents(self, value: Value) -> np.ndarray:
        """The numbers in a tensor, for which the graph is then specialized. Ask only for parameters."""


@dataclass(frozen=True)
class LeadingRows:
    """A result whose length depends on the data: the first `count` rows of `padded`."""

    padded: Value
    count: Value


@dataclass(frozen=True, eq=False)
class Step:
    origin: Origin
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class Compute(Step):
    translate: Callable[[Scope], Sequence[Value | LeadingRows]]


@dataclass(frozen=True, eq=False)
class If(Step):
    """The first input chooses a branch, which maps the other inputs to the outputs."""

    then: "Program"
    otherwise: "Program"


@dataclass(frozen=True, eq=False)
class While(Step):
    """The inputs are the state. The body's results replace its first entries, and its first are the outputs."""

    condition: "Program"
    body: "Program"


@dataclass(frozen=True, eq=False)
class Program:
    """Steps are in an order in which they can run."""

    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    steps: tuple[Step, ...]
