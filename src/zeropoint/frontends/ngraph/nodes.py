"""Nodes and functions."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zeropoint.errors import Error, InvalidModel, located
from zeropoint.frontends.ngraph.arguments import array_of, describe, tensor_type
from zeropoint.ir import Builder, Graph, Origin, Shape, TensorType, Value
from zeropoint.ops.terms import Term

Lower = Callable[..., Term]
"""Takes a term for each input by its role, and returns one that is not quantized."""


class Node:
    """A value in a function. It never changes, and any number of functions may share it."""

    def __init_subclass__(cls) -> None:
        """Have what a public constructor refuses name its class."""
        initialize = cls.__init__

        @functools.wraps(initialize)
        def located_init(self: Node, *arguments: Any, **named: Any) -> None:
            with located(cls.__name__ if type(self) is cls else None):
                initialize(self, *arguments, **named)

        cls.__init__ = located_init  # type: ignore[method-assign]

    def __init__(self, type_: TensorType, inputs: dict[str, "Node"]) -> None:
        self._type = type_
        self._inputs = inputs

    @property
    def element_type(self) -> np.dtype:
        return self._type.dtype

    @property
    def shape(self) -> Shape:
        return self._type.shape

    def _translate(self, builder: Builder, inputs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {describe(self.element_type, self.shape)}>"


class Parameter(Node):
    """An input of a function."""

    def __init__(self, element_type: np.dtype, shape: Sequence[int]) -> None:
        super().__init__(tensor_type(element_type, shape), {})

    def _translate(self, builder: Builder, inputs: dict[str, Value]) -> Value:
        raise InvalidModel(f"the results depend on {self!r}, which is not among the function's parameters")


class Constant(Node):
    """`values` are copied. They are flat, or of this shape, or one value that fills it."""

    def __init__(self, element_type: np.dtype, shape: Sequence[int], values: ArrayLike) -> None:
        super().__init__(tensor_type(element_type, shape), {})
        one = np.asarray(values, object).size == 1
        data = array_of(values, self.element_type, np.shape(values) if one else self.shape, InvalidModel)
        self._data = np.broadcast_to(data.reshape(()) if one else data, self.shape)

    def _translate(self, builder: Builder, inputs: dict[str, Value]) -> Value:
        return builder.constant(self._data)


class Operation(Node):
    """A node that is computed from others."""

    def __init__(self, lower: Lower, **inputs: Any) -> None:
        self._lower = lower
        super().__init__(self._result_type(inputs), inputs)

    def _result_type(self, inputs: dict[str, Any]) -> TensorType:
        """A trial translation gives the type, so there is no second set of shape rules."""
        for role, node in inputs.items():
            if not isinstance(node, Node):
                raise InvalidModel(f"{role} must be a node, not {type(node).__name__}", "wrap values in a Constant")
        builder = Builder()
        values = {role: builder.input(role, node.shape, node.element_type) for role, node in inputs.items()}
        try:
            return self._translate(builder, values).type
        except Error as error:
            error.places.clear()  # They number the trial's own ops, which mean nothing to the caller.
            raise

    def _translate(self, builder: Builder, inputs: dict[str, Value]) -> Value:
        return self._lower(**{role: Term(builder, value) for role, value in inputs.items()}).value


class Function:
    """The computation from `parameters` to `results`. `graph` is its translation, for `zeropoint.compile`."""

    def __init__(self, results: Node | Sequence[Node], parameters: Sequence[Parameter]) -> None:
        with located("Function"):
            self.results = _listed("result", [results] if isinstance(results, Node) else results, Node)
            self.parameters = _listed("parameter", parameters, Parameter)
            if not self.results:
                raise InvalidModel("there are no results")
            if len(set(self.parameters)) != len(self.parameters):
                raise InvalidModel("a parameter is listed twice")
            self.graph = _translated(self.results, self.parameters)


def _listed(role: str, given: Any, kind: type[Node]) -> tuple[Node, ...]:
    if not isinstance(given, Iterable):
        raise InvalidModel(f"the {role}s must be a list, not {type(given).__name__}")
    nodes = tuple(given)
    for index, node in enumerate(nodes):
        if not isinstance(node, kind):
            raise InvalidModel(f"{role} {index} must be a {kind.__name__}, not {type(node).__name__}")
    return nodes


def _translated(results: Sequence[Node], parameters: Sequence[Node]) -> Graph:
    builder = Builder()
    values = {node: builder.input(f"parameter{i}", node.shape, node.element_type) for i, node in enumerate(parameters)}
    pending, operations = list(reversed(results)), 0
    while pending:  # Not by recursion, which would limit the depth of a function.
        node = pending.pop()
        if waiting := [source for source in node._inputs.values() if source not in values]:
            pending += [node, *reversed(waiting)]
        elif node not in values:
            inputs = {role: values[source] for role, source in node._inputs.items()}
            with builder.operator(Origin(operations, type(node).__name__)) if inputs else nullcontext():
                values[node] = node._translate(builder, inputs)
            operations += bool(inputs)
    return builder.build(*(values[node] for node in results), names=[f"result{i}" for i in range(len(results))])
