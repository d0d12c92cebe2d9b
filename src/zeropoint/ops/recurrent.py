"""Recurrent cells on float32, unrolled over time. A sequence is [time, batch, features]."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from zeropoint.ops.layers import standardize
from zeropoint.ops.movement import Pad
from zeropoint.ops.reduction import Sum
from zeropoint.ops.terms import Term, join
from zeropoint.ops.unary import Clamp, Logistic

Function = Callable[[Term], Term]

_LAYER_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Gate:
    """The parameters of one gate of an LSTM, or of a whole plain cell."""

    weights: Sequence[Term]
    """[units, features] for each of the cell's input sequences."""
    recurrent: Term
    bias: Term
    peephole: Term | None = None
    norm: Term | None = None
    """If given, the gate's sum is standardized and multiplied by this before the bias is added."""


@dataclass(frozen=True)
class Lstm:
    gates: Mapping[str, Gate]
    """"forget", "cell", "output", and "input" unless that gate is 1 - forget."""
    projection: Term | None
    projection_bias: Term | None
    cell_clip: float
    projection_clip: float
    """A clip of 0 is none."""


def _driven(sequences: Sequence[Term], gate: Gate) -> list[Term]:
    """The part of a gate's sum that does not depend on the state, for each step. One product covers all time."""
    steps, batch, _ = sequences[0].shape
    rows = join(sequences, 2).reshape(steps * batch, sum(x.shape[2] for x in sequences))
    return rows.dense(join(gate.weights, 1), None if gate.norm else gate.bias).split(0, steps)


def _stacked(outputs: Sequence[Term]) -> Term:
    return join(outputs, 0).reshape(len(outputs), *outputs[0].shape)


def _clipped(x: Term, limit: float) -> Term:
    return x.apply(Clamp(-limit, limit)) if limit > 0 else x


def rnn(sequences: Sequence[Term], gate: Gate, state: Term, activation: Function) -> tuple[Term, Term]:
    """state = activation(x @ weights.T + bias + state @ recurrent.T). Returns every state, and the last."""
    states = []
    for driven in _driven(sequences, gate):
        state = activation(driven + state.dense(gate.recurrent))
        states.append(state)
    return _stacked(states), state


def lstm(
    sequences: Sequence[Term], layer: Lstm, output: Term, cell: Term, activation: Function
) -> tuple[Term, Term, Term]:
    """Returns every output, the last output and the last cell state."""
    driven = {name: _driven(sequences, gate) for name, gate in layer.gates.items()}

    def gate_sum(name: str, step: int, output: Term, cell: Term) -> Term:
        gate = layer.gates[name]
        total = driven[name][step] + output.dense(gate.recurrent)
        if gate.peephole:
            total += gate.peephole * cell
        return standardize(total, (1,), _LAYER_NORM_EPSILON) * gate.norm + gate.bias if gate.norm else total

    outputs = []
    for step in range(sequences[0].shape[0]):
        forget = gate_sum("forget", step, output, cell).apply(Logistic())
        admit = gate_sum("input", step, output, cell).apply(Logistic()) if "input" in layer.gates else 1 - forget
        cell = _clipped(forget * cell + admit * activation(gate_sum("cell", step, output, cell)), layer.cell_clip)
        output = gate_sum("output", step, output, cell).apply(Logistic()) * activation(cell)
        if layer.projection:
            output = _clipped(output.dense(layer.projection, layer.projection_bias), layer.projection_clip)
        outputs.append(output)
    return _stacked(outputs), output, cell


def svdf(x: Term, feature_weights: Term, time_weights: Term, state: Term, rank: int) -> tuple[Term, Term]:
    """One step of a rank-limited filter over time. Returns the new state, and the sums before bias and activation.

    The state holds each filter's latest features, oldest first, and then an unused cell.
    """
    batch, (filters, memory) = x.shape[0], time_weights.shape
    earlier = state.reshape(batch, filters, memory).take(2, range(memory - 1))
    features = join([earlier, x.dense(feature_weights).reshape(batch, filters, 1)], 2)
    sums = (features * time_weights).reshape(batch, filters // rank, rank * memory).apply(Sum((2,)))
    return features.take(2, range(1, memory)).apply(Pad(((0, 0), (0, 0), (0, 1)))).reshape(*state.shape), sums
