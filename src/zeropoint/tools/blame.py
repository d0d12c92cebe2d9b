"""Where quantization loses accuracy: each operator against itself in float32, on the same inputs."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from zeropoint.api import load
from zeropoint.arithmetic import Activation, Element, Quantization
from zeropoint.errors import Error, InvalidInput, UnsupportedModel, located
from zeropoint.frontends.files import ModelSource
from zeropoint.frontends.tflite import parse
from zeropoint.frontends.tflite.context import RULES
from zeropoint.frontends.tflite.model import OperatorRecord, Subgraph, TensorRecord
from zeropoint.frontends.tflite.writer import holding, write_tflite
from zeropoint.tools.biases import StaleBias, bias_of, with_fitting_biases
from zeropoint.tools.cutting import Trace, cut, mapped, tflite_bytes

_Twin = Callable[[Trace], list[np.ndarray]]
"""Gives an operator's results in float, for its inputs in a trace."""


@dataclass(frozen=True)
class Finding:
    """One quantized result of an operator, over all runs."""

    operator: int
    name: str
    tensor: int
    tensor_name: str
    scale: float
    zero_point: int
    error: float
    """The root mean square of the difference from the float result, over that of the float result."""
    error_steps: float
    """The root mean square of the difference, in steps of the output. Rounding alone gives at most 0.5."""
    largest_steps: float
    clamped: float
    """The share of float results that lie beyond the output's range."""
    range_used: float
    """The share of the type's values that lie between the smallest and the largest result."""
    float_range: tuple[float, float]
    output_range: tuple[float, float]
    """The real values of the two ends of the type."""
    channel_errors: tuple[float, ...]
    """`error_steps` for each index of the last axis."""


@dataclass(frozen=True)
class Skipped:
    operator: int
    name: str
    reason: str


@dataclass(frozen=True)
class Blame:
    model: str
    arithmetic: str | None
    runs: int
    ranking: list[Finding]
    """The largest error first."""
    skipped: list[Skipped]
    """The operators with a quantized result that have no float counterpart."""
    stale_biases: list[StaleBias]
    """These would spoil all later operators, so the ranking is that of the model with them put right."""


def blame(
    model: ModelSource,
    inputs: Iterable[np.ndarray | Sequence[np.ndarray]],
    arithmetic: str | None = None,
    backend: str = "native",
    target: str = "host",
    threads: int = 1,
) -> Blame:
    """Rank the operators by the error that each adds. An item of `inputs` is one run's array, or a list of them.

    The runs are independent: a model with state starts each from its first state.
    """
    data, source = tflite_bytes(model, "blame")
    with located(source):
        data, stale = with_fitting_biases(data)
        whole, session = parse(data)[0], load(data, backend, target, threads, arithmetic)
    if isinstance(inputs, np.ndarray):
        raise InvalidInput("the inputs are a list with an item for each run, not one array", "write [x]")
    operators = [op for op in whole.operators if any(map(_is_scaled, op.outputs)) and op.origin.name != "READ_VARIABLE"]
    if not operators:
        with located(source):
            raise UnsupportedModel("no operator of the model has a quantized result")
    tallies: dict[tuple[OperatorRecord, TensorRecord], _Tally] = {}
    reasons: dict[OperatorRecord, str] = {}
    twins: dict[tuple[object, ...], _Twin] = {}
    runs = 0
    for runs, given in enumerate(inputs, 1):
        with located(source), located(f"run {runs}"):
            trace = session.trace(*(given if isinstance(given, list | tuple) else [given]))
        for operator in (operator for operator in operators if operator not in reasons):
            try:
                key = operator, *(trace[x.index].shape for x in operator.inputs if x and x.index in trace)
                twins[key] = twins.get(key) or _in_float(whole, operator, trace)
                results = twins[key](trace)
            except Error as error:
                reasons[operator] = error.cause
                continue
            for y, real in zip(operator.outputs, results, strict=True):
                if _is_scaled(y) and real.size:
                    meant = np.clip(real, *_implied_activation(operator, y.element()).value)
                    tallies.setdefault((operator, y), _Tally(y.element())).add(trace[y.index], meant)
    if not runs:
        raise InvalidInput("there are no inputs to run the model on")
    findings = [tally.finding(operator, y) for (operator, y), tally in tallies.items() if operator not in reasons]
    skipped = [Skipped(operator.origin.index, operator.origin.name, reason) for operator, reason in reasons.items()]
    ranking = sorted(findings, key=lambda finding: -finding.error)
    return Blame(source, session.graph.arithmetic, runs, ranking, skipped, stale)


def _is_scaled(x: TensorRecord) -> bool:
    """Whether an integer tensor has one scale."""
    return x.scales.size == 1 and not x.unsupported and x.element().is_quantized


def _implied_activation(operator: OperatorRecord, output: Element) -> Activation:
    """Converters drop a fused activation whose bounds are those of the output's range."""
    low, high = output.limits
    can_fuse = any(field.name == "activation" for field in RULES[operator.origin.name].options.fields)
    if not can_fuse or output.zero_point != low:
        return Activation.NONE
    return Activation.RELU6 if abs(6 / output.scale - (high - low)) <= 1 else Activation.RELU


def _real(element: Element, stored: np.ndarray) -> np.ndarray:
    return element.dequantize(stored) if element.is_quantized else stored


def _in_float(whole: Subgraph, operator: OperatorRecord, trace: Trace) -> _Twin:
    """The operator for the shapes in a trace, with its quantized tensors as the floats that they stand for."""
    graph = cut(whole, [operator], trace)
    (operator,) = graph.operators
    _, bias, scales = bias_of(operator) or (None, None, 1.0)

    def element(x: TensorRecord) -> Element:
        return Element(x.dtype, Quantization(scales, 0, len(x.shape) - 1)) if x is bias else x.element()

    def widened(x: TensorRecord) -> TensorRecord:
        if not element(x).is_quantized:
            return x
        plain = replace(x, dtype="float32", scales=x.scales[:0], zero_points=x.zero_points[:0])
        return plain if x.data is None else holding(plain, _real(element(x), x.array()))

    def arrays(trace: Trace) -> list[np.ndarray]:
        return [_real(element(x), trace[x.index]) for x in graph.inputs]

    if operator.origin.name == "QUANTIZE" and graph.inputs:
        return arrays
    twin = mapped(replace(graph, outputs=operator.outputs, operators=(replace(operator, intermediates=()),)), widened)
    session = load(write_tflite(twin), "reference")
    return lambda trace: session.run(*arrays(trace))


class _Tally:
    """Sums over the runs, in steps of the output."""

    def __init__(self, element: Element) -> None:
        self._element = element
        self._count = self._clamped = 0
        self._signal = self._noise = self._largest = 0.0
        self._channels = np.zeros(0)
        self._stored: list[int] = []
        self._reals: list[float] = []

    def add(self, stored: np.ndarray, real: np.ndarray) -> None:
        (low, high), zero_point = self._element.limits, self._element.zero_point
        steps = np.nan_to_num(real).astype(np.float64).reshape(stored.shape) / self._element.scale
        squares = np.atleast_2d(stored - (steps + zero_point)) ** 2
        channels = squares.reshape(-1, squares.shape[-1]).sum(0)
        self._channels = channels + (self._channels if self._channels.shape == channels.shape else 0)
        self._count += stored.size
        self._clamped += int(((steps + zero_point < low - 0.5) | (steps + zero_point > high + 0.5)).sum())
        self._signal += float((steps**2).sum())
        self._noise += float(channels.sum())
        self._largest = max(self._largest, math.sqrt(squares.max()))
        self._stored += [int(stored.min()), int(stored.max())]
        self._reals += [float(steps.min()) * self._element.scale, float(steps.max()) * self._element.scale]

    def finding(self, operator: OperatorRecord, y: TensorRecord) -> Finding:
        (low, high), scale, zero_point = self._element.limits, self._element.scale, self._element.zero_point
        return Finding(
            operator.origin.index,
            operator.origin.name,
            y.index,
            y.name,
            scale,
            zero_point,
            error=math.sqrt(self._noise / self._signal) if self._signal else float(self._noise > 0),
            error_steps=math.sqrt(self._noise / self._count),
            largest_steps=self._largest,
            clamped=self._clamped / self._count,
            range_used=(max(self._stored) - min(self._stored) + 1) / (high - low + 1),
            float_range=(min(self._reals), max(self._reals)),
            output_range=((low - zero_point) * scale, (high - zero_point) * scale),
            channel_errors=tuple(np.sqrt(self._channels * self._channels.size / self._count).tolist()),
        )
