"""Random recurrent operators: float, hybrid (float activations with int8 weights) and integer."""

import numpy as np

from support.tflite_writer import RELU, Operator, Tensor, constant, variable

KINDS = ["float", "hybrid", "integer"]
TANH = 4


class _Maker:
    def __init__(self, rng, name, kind, time_major=None):
        self.rng, self.kind, self.is_integer = rng, kind, kind == "integer"
        self.batch, self.features = int(rng.integers(2, 4)), int(rng.integers(3, 20))
        self.options = {"asymmetric": kind == "hybrid" and self.flip()}
        self.leading = (self.batch,)
        if "SEQUENCE" in name:
            self.options["time_major"] = self.flip() if time_major is None else time_major
            self.leading = (4, self.batch) if self.options["time_major"] else (self.batch, 4)

    def flip(self):
        return bool(self.rng.integers(2))

    def quantization(self, scale):
        return (scale * self.rng.uniform(0.7, 1.4), int(self.rng.integers(-20, 20))) if self.is_integer else (None, 0)

    def input(self):
        shape = (*self.leading, self.features)
        if self.is_integer:
            return variable(self.rng.integers(-128, 128, shape), "int8", *self.quantization(1 / 100))
        return variable(self.rng.normal(0.2, 1, shape), "float32")

    def weights(self, *shape, dtype="int8"):
        if self.kind == "float":
            return constant(self.rng.normal(0, 0.3, shape), "float32")
        most = np.iinfo(dtype).max
        return constant(self.rng.integers(-most, most + 1, shape), dtype, self.rng.uniform(0.3, 0.6) / most)

    def bias(self, size):
        if self.is_integer:
            return constant(self.rng.integers(-9000, 9000, size), "int32", 1e-4)
        return constant(self.rng.normal(0, 0.5, size), "float32")

    def state(self, size, dtype="int8", quantization=(None, 0)):
        return Tensor(dtype if self.is_integer else "float32", (self.batch, size), *quantization, is_state=True)

    def outputs(self, like):
        """Those of a bidirectional layer."""
        # With merged outputs in batch-major order, LiteRT's LSTM looks for each batch entry's state in the wrong place.
        self.options["merge"] = self.options["time_major"] and self.flip()
        return [like.like() for _ in range(2 - self.options["merge"])]


def lstm(rng, name, kind, units=8, coupled=False, peephole=False, norm=False, projection=False, aux=None):
    m, size = _Maker(rng, name, kind), units - 3 * projection
    narrow = "int16" if m.is_integer else "int8"

    def gates(make, present=True, count=4):
        return [make() if present and not (coupled and gate == 0) else None for gate in range(count)]

    def cell():
        return [
            *gates(lambda: m.weights(units, m.features)),
            *gates(lambda: m.weights(units, size)),
            *gates(lambda: m.weights(units, dtype=narrow), peephole, 3),
            *gates(lambda: m.bias(units)),
            m.weights(size, units) if projection else None,
            m.bias(size) if projection and m.flip() else None,
        ]

    def states():
        cell_scale = 2.0 ** -rng.integers(9, 14) if m.is_integer else None
        return [m.state(size, "int8", m.quantization(1 / 128)), m.state(units, "int16", (cell_scale, 0))]

    def coefficients():
        return m.weights(units, dtype="int16") if m.is_integer else m.bias(units)

    m.options |= {"activation": TANH, "cell_clip": 0.9 * m.flip(), "projection_clip": 0.4 * m.flip()}
    if name.startswith("BI"):
        x, aux_weights = (
            m.input(),
            [w for _ in "fb" for w in gates(lambda: m.weights(units, m.features), aux == "weights")],
        )
        inputs = [x, *cell(), *cell(), *states(), *states(), aux and m.input(), *aux_weights]
        return Operator(name, inputs, m.outputs(x), m.options)
    inputs = [m.input(), *cell(), *states(), *gates(coefficients, norm)]
    inside = [Tensor("int16", (), rng.uniform(1, 2) / 8000) for _ in range(4)] + [
        Tensor("int8", (), *m.quantization(0.01))
    ]
    return Operator(name, inputs, [inputs[18].like()], m.options, intermediates=inside * m.is_integer)


def rnn(rng, name, kind, aux=None, units=7):
    # LiteRT's bidirectional RNN forgets a backward input in batch-major order, and if it is hybrid, it runs a
    # time-major sequence once for each of its steps.
    m = _Maker(
        rng, name, kind, True if aux == "input" else False if name.startswith("BI") and kind == "hybrid" else None
    )

    def cell():
        return [m.weights(units, m.features), m.weights(units, units), m.bias(units), m.state(units)]

    x, m.options["activation"] = m.input(), int(rng.integers(5))
    if name.startswith("BI"):
        aux_weights = [m.weights(units, m.features) if aux == "weights" else None for _ in "fb"]
        return Operator(name, [x, *cell(), *cell(), aux and m.input(), *aux_weights], m.outputs(x), m.options)
    return Operator(name, [x, *cell()], [x.like()], m.options)


def svdf(rng, kind, state_dtype="int16", units=6):
    m = _Maker(rng, "SVDF", kind)
    rank, memory = int(rng.integers(1, 4)), int(rng.integers(1, 6))
    dtype = state_dtype if m.is_integer else "int8"
    quantization = m.quantization(1 / 50) if dtype == "int8" else (rng.uniform(1, 3) / 2**14, 0)
    x, features, times = m.input(), m.weights(units * rank, m.features), m.weights(units * rank, memory, dtype=dtype)
    state, bias = m.state(units * rank * memory, dtype, quantization), m.bias(units)
    y = Tensor(x.dtype, (m.batch, units), *m.quantization(1 / 60))
    if m.is_integer:
        bias.scale = float(np.float32(state.scale) * np.float32(times.scale))
    options = m.options | {"rank": rank, "activation": RELU if m.is_integer else int(rng.integers(5))}
    return Operator("SVDF", [x, features, times, bias, state], [y], options)
