"""A model that is ready to run."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zeropoint.errors import InvalidInput, located
from zeropoint.ir import Graph, Origin, Shape, Value
from zeropoint.runtime.buffers import enough_memory
from zeropoint.runtime.options import Executor, Options

_CACHED_SHAPES = 8


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """An input or an output. `scale` and `zero_point` are None unless it is quantized per tensor."""

    name: str
    shape: Shape
    dtype: np.dtype
    scale: float | None
    zero_point: int | None


def _info(name: str, value: Value) -> TensorInfo:
    element = value.element
    if element.quantization is None or element.quantization.axis is not None:
        return TensorInfo(name, value.shape, element.dtype, None, None)
    return TensorInfo(name, value.shape, element.dtype, element.scale, element.zero_point)


class Session:
    """Made by `zeropoint.load` or `zeropoint.compile`. Any number of threads may use one session at once."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.inputs = tuple(_info(value.name, value) for value in graph.inputs)
        self.outputs = tuple(map(_info, graph.output_names, graph.outputs))
        self._options = options
        self._executor = options.executor(graph)
        self._direct = self._executor.direct
        self._names = dict.fromkeys(info.name for info in self.inputs).keys()
        self._variant = functools.lru_cache(_CACHED_SHAPES)(functools.partial(_variant, graph, options))

    @property
    def arena_bytes(self) -> int:
        """The working memory of one native run."""
        return self._executor.arena_bytes

    @property
    def reference_operators(self) -> tuple[Origin, ...]:
        """The operators that run on the reference executor."""
        return tuple(dict.fromkeys(node.origin for node in self._executor.reference_nodes))

    def run(self, /, *inputs: Any, **named: Any) -> list[np.ndarray]:
        """Run the model, and return new arrays in the order of `outputs`.

        Give arrays in the order of `inputs`, or by name as keywords or in one dictionary. They must have the
        model's dtype and shape: nothing is cast.
        """
        # A tiny model takes microseconds, so arrays that are right as they stand skip the full check.
        if not named and (outputs := self._direct(inputs)) is not None:
            return outputs
        by_name = inputs[0] if len(inputs) == 1 and not named else None if inputs else named
        if type(by_name) is dict and by_name.keys() == self._names:
            outputs = self._direct(tuple(map(by_name.get, self._names)))
            if outputs is not None:
                return outputs
        executor, arrays = self._prepare(inputs, named)
        self._direct = executor.direct  # The next inputs will probably have the same shapes.
        return executor.run(arrays)

    def trace(self, /, *inputs: Any, **named: Any) -> dict[int | str, np.ndarray]:
        """Run the model, and return its inputs and the result of every operator, by the file's tensor index.

        This runs a second program, compiled on first use, in which no tensor is fused away or overwritten.
        """
        arrays = self._checked(inputs, named)
        graph, executor = self._variant(tuple(array.shape for array in arrays), True)
        return dict(zip(graph.traced, executor.run(arrays), strict=True))

    def __reduce__(self) -> tuple[object, ...]:
        return Session, (self.graph, self._options)

    def _prepare(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Executor, list[np.ndarray]]:
        """The executor for inputs of these shapes, and the inputs as it takes them."""
        arrays = self._checked(positional, named)
        shapes = tuple(array.shape for array in arrays)
        if shapes == tuple(info.shape for info in self.inputs):
            return self._executor, arrays
        return self._variant(shapes, False)[1], arrays

    def _checked(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[np.ndarray]:
        if len(positional) == 1 and isinstance(positional[0], Mapping) and not named:
            return self._checked((), positional[0])
        names = [info.name for info in self.inputs]
        listed = ", ".join(map(repr, names))
        with located(self.graph.source):
            for name in named:
                if name not in names:
                    raise InvalidInput(f"there is no input named {name!r}", f"the inputs are: {listed}")
                if name not in names[len(positional) :]:
                    raise InvalidInput(f"input {name!r} is given twice")
            if (count := len(positional) + len(named)) != len(names):
                raise InvalidInput(f"the model takes {len(names)} input(s) ({listed}), but got {count}")
            given = [*positional, *(named[name] for name in names[len(positional) :])]
            return [self._checked_array(index, x) for index, x in enumerate(given)]

    def _checked_array(self, index: int, x: Any) -> np.ndarray:
        info, resizer = self.inputs[index], self.graph.resizer
        signature = resizer.signatures[index] if resizer else info.shape
        with located(f"input {index} ({info.name!r})"), enough_memory():
            if not hasattr(x, "__array__"):
                raise InvalidInput(f"expected a NumPy array of {info.dtype}, but got {type(x).__name__}")
            array = np.asarray(x)
            if array.dtype.newbyteorder("=") != info.dtype:
                hint = None
                if info.scale is not None and array.dtype.kind == "f":
                    hint = f"quantize it first: round(x / {info.scale:.6g}) + {info.zero_point}, clipped"
                raise InvalidInput(f"expected dtype {info.dtype}, but got {array.dtype}", hint)
            pairs = zip(signature, array.shape, strict=False)
            if array.ndim != len(signature) or any(size not in (None, got) for size, got in pairs):
                wanted = ", ".join("any" if size is None else str(size) for size in signature)
                hint = "add the batch axis, as in x[None]" if array.shape == info.shape[1:] else None
                raise InvalidInput(f"expected shape [{wanted}], but got {list(array.shape)}", hint)
            return np.require(array, info.dtype, "C")


def _variant(graph: Graph, options: Options, shapes: tuple[Shape, ...], tracing: bool) -> tuple[Graph, Executor]:
    """The graph for other input shapes, or with every traced value as an output, and its executor."""
    if graph.resizer and shapes != tuple(value.shape for value in graph.inputs):
        with located(graph.source), located(f"with input shapes {', '.join(str(list(s)) for s in shapes)}"):
            graph = graph.resizer.graph_for(shapes)
    if tracing:
        names = tuple(map(str, graph.traced))
        graph = dataclasses.replace(graph, outputs=tuple(graph.traced.values()), output_names=names)
    return graph, options.executor(graph)
