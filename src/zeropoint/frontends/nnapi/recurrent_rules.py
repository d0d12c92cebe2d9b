"""Translation of the recurrent operations. In a bidirectional one, roles start with `fw_` or `bw_`."""

import math
from collections.abc import Sequence

import numpy as np

from zeropoint import ops
from zeropoint.arithmetic import Activation, Element, Quantization
from zeropoint.frontends.nnapi.context import Context, rule
from zeropoint.frontends.nnapi.signatures import FLOAT
from zeropoint.ops import quantized_lstm, recurrent
from zeropoint.ops.layers import activate
from zeropoint.ops.recurrent import Function, Gate, Lstm
from zeropoint.ops.terms import Term, join

_GATES = ("input", "forget", "cell", "output")
_DIRECTIONS = ("fw_", "bw_")
_FUNCTIONS: dict[int, Function] = {
    0: lambda x: x,
    1: lambda x: activate(x, Activation.RELU),
    2: lambda x: activate(x, Activation.RELU1),
    3: lambda x: activate(x, Activation.RELU6),
    4: lambda x: x.apply(ops.Tanh()),
    6: lambda x: x.apply(ops.Logistic()),
}


def _each_gate(template: str, input_mark: str = "?") -> str:
    """An operand for each gate. That of the input gate is optional unless `input_mark` is empty."""
    return " ".join(template.format(gate) + input_mark * (gate == "input") for gate in _GATES)


def _lstm_operands(prefix: str = "", weights: str = "T", peephole: str = "T", bias: str = "T") -> str:
    return " ".join(
        [
            _each_gate(f"{prefix}input_to_{{}}:{weights}/2"),
            _each_gate(f"{prefix}recurrent_to_{{}}:{weights}/2"),
            *(f"{prefix}cell_to_{gate}:{peephole}/1?" for gate in _GATES if gate != "cell"),
            _each_gate(f"{prefix}{{}}_bias:{bias}/1"),
            f"{prefix}projection:{weights}/2? {prefix}projection_bias:{bias}/1?",
        ]
    )


def _norm_operands(prefix: str = "", kind: str = "T") -> str:
    return _each_gate(f"{prefix}{{}}_norm:{kind}/1?", "")


def _rnn_operands(prefix: str = "") -> str:
    return f"{prefix}weights:T/2 {prefix}recurrent:T/2 {prefix}bias:T/1 {prefix}state:T/2"


def _sequence(c: Context, role: str = "input") -> Term:
    """An input as [time, batch, features]."""
    x = c[role]
    if 0 in x.shape:
        raise c.invalid(role, f"it must not be empty, but has shape {list(x.shape)}")
    return x.reshape(1, *x.shape) if len(x.shape) == 2 else _in_order(c, x)


def _in_order(c: Context, x: Term) -> Term:
    """Converts between time-major and the operation's order, either way."""
    return x if c.scalar("time_major") else x.transpose(1, 0, 2)


def _reversed(x: Term) -> Term:
    return x.take(0, range(x.shape[0])[::-1])


def _expect_all_or_none(c: Context, roles: Sequence[str]) -> None:
    present = [role for role in roles if role in c]
    for role in roles:
        if present and role not in present:
            raise c.invalid(role, f"it is omitted, but must be given along with {present[0].replace('_', ' ')}")


def _weights(c: Context, roles: Sequence[str], units: int, sequences: Sequence[Term]) -> list[Term]:
    """The weights for the input and, if there is one, for the auxiliary input."""
    return [c.shaped(role, units, x.shape[2]) for role, x in zip(roles, sequences, strict=False)]


def _lstm_layer(c: Context, sequences: Sequence[Term], prefix: str = "") -> tuple[Lstm, Term, Term]:
    """The layer, and its output and cell state before the first step."""
    batch, (units, size) = sequences[0].shape[1], c[f"{prefix}recurrent_to_output"].shape
    names = _GATES if f"{prefix}input_to_input" in c else _GATES[1:]
    _expect_all_or_none(c, [f"{prefix}{role}" for role in ("input_to_input", "recurrent_to_input", "input_bias")])
    _expect_all_or_none(c, [f"{prefix}cell_to_{name}" for name in names if name != "cell"])
    _expect_all_or_none(c, [f"{prefix}{name}_norm" for name in names])
    if "input" not in names and f"{prefix}input_norm" in c:
        raise c.invalid(f"{prefix}input_norm", "it is given, but the input gate is omitted")
    gates = {
        name: Gate(
            _weights(c, [f"{prefix}input_to_{name}", f"{prefix}aux_to_{name}"], units, sequences),
            c.shaped(f"{prefix}recurrent_to_{name}", units, size),
            c.shaped(f"{prefix}{name}_bias", units),
            c.optional(f"{prefix}cell_to_{name}", units),
            c.optional(f"{prefix}{name}_norm", units),
        )
        for name in names
    }
    projection, bias = c.optional(f"{prefix}projection", size, units), c.optional(f"{prefix}projection_bias", size)
    if not projection and (bias or size != units):
        cause = "it has a bias" if bias else f"there are {units} units and {size} outputs"
        raise c.invalid(f"{prefix}projection", f"it is omitted, but {cause}")
    layer = Lstm(gates, projection, bias, c.at_least("cell_clip", 0, 0), c.at_least("projection_clip", 0, 0))
    return layer, c.shaped(f"{prefix}state", batch, size), c.shaped(f"{prefix}cell", batch, units)


def _lstm(c: Context, sequences: Sequence[Term], prefix: str = "") -> tuple[Term, ...]:
    activation = c.choice("activation", {code: function for code, function in _FUNCTIONS.items() if code != 2})
    return recurrent.lstm(sequences, *_lstm_layer(c, sequences, prefix), activation)


def _rnn(c: Context, sequences: Sequence[Term], prefix: str = "") -> tuple[Term, ...]:
    units = c[f"{prefix}weights"].shape[0]
    weights = _weights(c, [f"{prefix}weights", f"{prefix}aux_weights"], units, sequences)
    gate = Gate(weights, c.shaped(f"{prefix}recurrent", units, units), c.shaped(f"{prefix}bias", units))
    state = c.shaped(f"{prefix}state", sequences[0].shape[1], units)
    return recurrent.rnn(sequences, gate, state, c.choice("activation", _FUNCTIONS))


@rule("RNN", FLOAT, f"input:T/2 {_rnn_operands()} activation -> new_state:T output:T")
def _rnn_step(c: Context) -> list[Term]:
    _, state = _rnn(c, [_sequence(c)])
    return [state, state]


_LSTM = f"{_lstm_operands()} state:T/2 cell:T/2 activation cell_clip:F projection_clip:F"


@rule("LSTM", FLOAT, f"input:T/2 {_LSTM} | {_norm_operands()} -> scratch:T new_state:T new_cell:T output:T")
def _lstm_step(c: Context) -> list[Term]:
    """The scratch output, which has room for each gate, is zeros."""
    _, output, cell = _lstm(c, [_sequence(c)])
    batch, units = cell.shape
    return [cell.constant(np.zeros((batch, units * (4 if "input_to_input" in c else 3)))), output, cell, output]


@rule(
    "UNIDIRECTIONAL_SEQUENCE_RNN", FLOAT, f"input:T/3 {_rnn_operands()} activation time_major -> output:T | new_state:T"
)
@rule(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    FLOAT,
    f"input:T/3 {_LSTM} time_major:bool {_norm_operands()} -> output:T | new_state:T new_cell:T",
)
def _unidirectional(c: Context) -> list[Term]:
    c.choice("time_major", {0: False, 1: True})
    outputs, *states = (_lstm if "cell" in c else _rnn)(c, [_sequence(c)])
    return [_in_order(c, outputs), *states]


def _both(template: str) -> str:
    return " ".join(template.replace("@", prefix) for prefix in _DIRECTIONS)


@rule(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    FLOAT,
    f"input:T/3 {_both(_rnn_operands('@'))} aux_input:T/3? {_both('@aux_weights:T/2?')}"
    " activation time_major:bool merge:bool -> output:T*",
)
@rule(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    FLOAT,
    f"input:T/3 {_both(_lstm_operands('@'))} {_both('@state:T/2 @cell:T/2')}"
    f" aux_input:T/3? {_both(_each_gate('@aux_to_{}:T/2?', ''))}"
    f" activation cell_clip:F projection_clip:F merge:bool time_major:bool {_both(_norm_operands('@'))} -> output:T*",
)
def _bidirectional(c: Context) -> list[Term]:
    """With weights of its own, the auxiliary input feeds both directions. Without, it is the backward input."""
    is_lstm = "fw_cell" in c
    run, names = (_lstm, [f"aux_to_{gate}" for gate in _GATES[1:]]) if is_lstm else (_rnn, ["aux_weights"])
    aux_roles = [prefix + name for prefix in _DIRECTIONS for name in names]
    _expect_all_or_none(c, aux_roles)
    forward = backward = [_sequence(c)]
    if "aux_input" in c or aux_roles[0] in c:
        c.shaped("aux_input", *c["input"].shape[:2], None)
        backward = [_sequence(c, "aux_input")]
        if aux_roles[0] in c:
            forward = backward = forward + backward

    ahead, *forward_states = run(c, forward, "fw_")
    behind, *backward_states = run(c, [_reversed(x) for x in backward], "bw_")
    outputs = [join([ahead, _reversed(behind)], 2)] if c.scalar("merge") else [ahead, _reversed(behind)]
    results = [*(_in_order(c, y) for y in outputs), *forward_states, *backward_states]
    c.expect_outputs(len(outputs), len(results))
    return results


@rule("SVDF", FLOAT, "input:T/2 features:T/2 times:T/2 bias:T/1? state:T/2 rank activation -> new_state:T output:T")
def _svdf(c: Context) -> list[Term]:
    x, rank, (filters, memory) = c["input"], c.positive("rank"), c["times"].shape
    if filters % rank or memory == 0:
        raise c.invalid("times", f"shape {[filters, memory]} does not divide into filters of rank {rank}")
    features, state = c.shaped("features", filters, x.shape[1]), c.shaped("state", x.shape[0], filters * memory)
    state, sums = recurrent.svdf(x, features, c["times"], state, rank)
    bias = c.optional("bias", filters // rank)
    return [state, c.choice("activation", _FUNCTIONS)(sums + bias if bias else sums)]


def _expect_like(c: Context, role: str, model: str) -> None:
    c.expect_quantization(role, c.operand(model).scale, c.operand(model).zero_point)


@rule(
    "QUANTIZED_16BIT_LSTM",
    "u8",
    f"input:T/2 {_each_gate('input_to_{}:T/2', '')} {_each_gate('recurrent_to_{}:T/2', '')}"
    f" {_each_gate('{}_bias:i32/1', '')} cell:s16/2 state:S/2 -> new_cell:s16 output:S",
)
def _quantized_16bit_lstm(c: Context) -> list[Term]:
    c.expect_quantization("input", 1 / 128, 128)
    c.expect_quantization("cell", 2**-11, 0)
    _expect_like(c, "new_cell", "cell")
    bias_scale = c.operand("input_to_input").scale / 128
    for gate in _GATES:
        _expect_like(c, f"input_to_{gate}", "input_to_input")
        _expect_like(c, f"recurrent_to_{gate}", "input_to_input")
        if (scale := c.operand(f"{gate}_bias").scale) != bias_scale:
            raise c.invalid(f"{gate}_bias", f"the scale must be {bias_scale:.9g}, not {scale:.9g}")
    layer, output, cell = _lstm_layer(c, [_sequence(c)])
    output, cell = quantized_lstm.basic_lstm(c["input"], layer.gates, output, cell)
    return [cell, output]


@rule(
    "QUANTIZED_LSTM",
    "i8",
    f"input:T/2 {_lstm_operands('', 's8', 's16', 'i32')} state:T/2 cell:s16/2 {_norm_operands('', 's16')}"
    f" cell_clip:float projection_clip:float {_each_gate('{}_scale:float', '')} hidden_zero_point hidden_scale:float"
    " -> new_state:T new_cell:s16 output:T",
)
def _quantized_lstm(c: Context) -> list[Term]:
    for role, model in [("new_state", "state"), ("new_cell", "cell"), ("output", "state")]:
        _expect_like(c, role, model)
    layer, output, cell = _lstm_layer(c, [_sequence(c)])
    exponent = math.log2(cell.element.scale)
    if abs(exponent - round(exponent)) >= 1e-3 or not -15 <= round(exponent) <= -9:
        raise c.invalid("cell", f"the scale must be a power of two from 2^-15 to 2^-9, not {cell.element.scale:.9g}")
    # Without a layer norm, a gate's sum goes straight into its function, which takes Q3.12.
    scales = {name: c.positive(f"{name}_scale") if gate.norm else 2.0**-12 for name, gate in layer.gates.items()}
    hidden = Element(np.int8, Quantization(c.positive("hidden_scale"), c.scalar("hidden_zero_point")))
    output, cell = quantized_lstm.lstm_8x8_16(c["input"], layer, output, cell, scales, hidden)
    return [output, cell, output]
