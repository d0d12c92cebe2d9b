"""The named arithmetics against the runtimes that they stand for.

Set ZEROPOINT_TEST_MODELS to the number of models for each operator and type, for a longer sweep.
"""

import functools
import os
import zlib

import numpy as np
import pytest
from support.compare import assert_identical
from support.litert import run_litert
from support.needs import shared
from support.random_operators import GENERATORS
from support.recurrent import lstm
from support.runtimes import RUNTIMES
from support.tflite_writer import RELU1, Model, Operator, Tensor, constant, variable

import zeropoint

MODELS = int(os.environ.get("ZEROPOINT_TEST_MODELS", 12))
TINY = [f"tiny_{name}_int8" for name in ("ad", "kws", "resnet8", "resnet_large", "vww")]
LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"]
BOTH = [*LAYERS, "ADD", "SUB", "MUL", "MEAN", "LOGISTIC", "TANH", "SOFTMAX", "RESIZE_BILINEAR"]
CASES = [
    *(("xnnpack", name, dtype) for name in [*BOTH, "QUANTIZE"] for dtype in ("int8", "uint8")),
    *(("xnnpack", "QUANTIZE", f"{dtype} to {dtype}") for dtype in ("int8", "uint8")),
    *(("xnnpack", name, dtype) for name in ("LEAKY_RELU", "SUM") for dtype in ("int8", "uint8")),
    ("xnnpack", "SOFTMAX", "int8 to int16"),
    ("xnnpack", "ELU", "int8"),
    *(("tflm", name, "int8") for name in [*BOTH, "RELU6"]),
    *(("tflm", name, "int16") for name in ("ADD", "SUB", "MUL")),
    ("tflm", "QUANTIZE", "int8 to int8"),
]
EVERY_BYTE = np.arange(-128, 128)


def run(model, arithmetic, backend):
    return zeropoint.load(bytes(model), arithmetic=arithmetic, **backend).run(*model.feeds)[0]


def run_peer(model, arithmetic):
    """The peer's output, or None if XNNPACK was to compute it and has left it to LiteRT."""
    model.outputs[0].shape = zeropoint.read(bytes(model)).outputs[0].shape
    runtime = RUNTIMES[arithmetic](model)
    is_covered = arithmetic == "tflm" or runtime.delegated or model.operators[0].name == "SOFTMAX"
    # XNNPACK gives a single value no axes if an input has none.
    return runtime(*model.feeds)[0].reshape(model.outputs[0].shape) if is_covered else None


def as_converters_write_it(operator):
    """Constant weights and a bias, no axis on a single scale, and a resize that keeps its scale."""
    if operator.name == "RESIZE_BILINEAR":
        operator.outputs = [operator.inputs[0].like()]
    if operator.name in LAYERS:
        x = operator.inputs[2 if operator.name == "TRANSPOSE_CONV" else 0]
        for other in filter(None, operator.inputs):
            other.constant = other is not x
            other.axis = other.axis if other.dtype == "int8" else 0
        if operator.name == "DEPTHWISE_CONV_2D" and len(operator.inputs) == 2:
            scales = x.scale * np.array(operator.inputs[1].scale)
            operator.inputs.append(constant(np.zeros(operator.inputs[1].shape[3]), "int32", scales))
    return operator


@functools.cache
def random_models(arithmetic, name, dtype):
    rng = np.random.default_rng(zlib.crc32(f"{name} {dtype}".encode()))
    models = (Model(as_converters_write_it(GENERATORS[name, dtype](rng))) for _ in range(MODELS))
    return [(model, expected) for model in models if (expected := run_peer(model, arithmetic)) is not None]


@pytest.mark.parametrize(("arithmetic", "name", "dtype"), CASES)
def test_random_operators_equal_the_runtime(arithmetic, name, dtype):
    cases = random_models(arithmetic, name, dtype)
    assert len(cases) >= MODELS / 3
    for model, expected in cases:
        assert_identical(run(model, arithmetic, {"backend": "reference"}), expected, str(model))


@pytest.mark.parametrize(
    ("arithmetic", "name", "dtype"), [case for case in CASES if case[0] == "xnnpack" and case[1] not in LAYERS]
)
def test_the_ops_of_an_arithmetic_are_native(arithmetic, name, dtype, target):
    for model, expected in random_models(arithmetic, name, dtype)[: -(-MODELS // 12)]:
        assert_identical(run(model, arithmetic, {"target": target, "strict": True}), expected, str(model))


@pytest.mark.parametrize(
    ("arithmetic", "name"),
    [(a, name) for a in RUNTIMES for name in TINY] + [("xnnpack", "mobilenet_v2_int8"), ("tflm", "lstm_mnist_int8")],
)
def test_a_whole_model_equals_the_runtime(arithmetic, name, rng):
    data = shared(f"models/tflite/{name}.tflite").read_bytes()
    session, runtime = zeropoint.load(data, arithmetic=arithmetic, strict=True), RUNTIMES[arithmetic](data)
    real = np.load(shared(f"models/golden/{name}.npz"))["in0"]
    limits = np.iinfo(real.dtype)
    outputs = set()
    for noise in range(32):
        x = np.clip(real + rng.integers(-2 * noise, 2 * noise + 1, real.shape), limits.min, limits.max)
        (expected,) = runtime(x.astype(real.dtype))
        assert_identical(session.run(x.astype(real.dtype))[0], expected, f"with noise {noise}")
        outputs.add(expected.tobytes())
    assert len(outputs) > 8, "saturated outputs would hide a difference"


@pytest.mark.parametrize("zero_point", [0, 3])
@pytest.mark.parametrize("arithmetic", RUNTIMES)
def test_a_matrix_product_equals_the_runtime(arithmetic, zero_point):
    """With a multiplier of 1/4, every rounding shows. XNNPACK declines a second zero point."""
    inputs = [variable(EVERY_BYTE[:, None], "int8", 1.0), variable([[1, 2]], "int8", 0.25, zero_point)]
    model = Model(Operator("BATCH_MATMUL", inputs, [Tensor("int8", (256, 2), 1.0)], {"adj_x": False}))
    assert_identical(run(model, arithmetic, {"strict": True}), RUNTIMES[arithmetic](model)(*model.feeds)[0])


def test_an_lstm_equals_tflite_micro_from_run_to_run(backend, rng):
    for _ in range(MODELS // 2 if backend.get("backend") == "reference" else 1):
        model = Model(lstm(rng, "UNIDIRECTIONAL_SEQUENCE_LSTM", "integer"))
        session = zeropoint.load(bytes(model), arithmetic="tflm", **backend)
        model.outputs[0].shape = session.outputs[0].shape
        for inside in model.operators[0].intermediates:
            inside.shape = (0,)
        runtime = RUNTIMES["tflm"](model)
        for x in (model.feeds[0], ~model.feeds[0]):
            assert_identical(session.run(x)[0], runtime(x)[0], str(model))


@pytest.mark.parametrize("shift", [31, 32, 63, 90, 103])
def test_a_vast_multiplier_wraps_as_in_litert(shift, backend):
    """A dead branch of a real model has a MUL whose output scale is 1e-33."""
    inputs = [variable(EVERY_BYTE[:, None], "int8", 0.75), variable([-3, 0, 1, 2], "int8", 1.0)]
    model = Model(Operator("MUL", inputs, [Tensor("int8", (), 2.0**-shift)]))
    assert_identical(run(model, "litert", backend), run_litert(model)[0])


def test_an_onnx_model_has_only_its_own_arithmetic():
    with pytest.raises(zeropoint.InvalidInput, match="only in the arithmetic 'onnxruntime'"):
        zeropoint.read(shared("models/onnx/mnist_qop_u8s8.onnx"), "tflm")


def _logistic():
    return Operator("LOGISTIC", [variable(EVERY_BYTE, "int8", 0.02491)], [Tensor("int8", (), 1 / 256, -128)])


def _bound_on_a_tie():
    """1 / 0.08 is 12.5 in float32."""
    inputs = [variable(EVERY_BYTE, "int8", 0.08), constant([0], "int8", 0.08)]
    return Operator("ADD", inputs, [Tensor("int8", (), 0.08)], {"activation": RELU1})


def _softmax():
    x = variable(np.random.default_rng(0).integers(-128, 128, (20_000, 4)), "int8", 0.03)
    return Operator("SOFTMAX", [x], [Tensor("int8", (), 1 / 256, -128)], {"beta": 1.0})


def _sums_near_a_step():
    """Sums near 2^29 that climb by 1 across a rounding step show the last bits of the multiplier."""
    x, weights = variable(EVERY_BYTE[:, None], "int8", 0.09), constant(np.ones((19, 1)), "int8", 0.089)
    bias = constant((np.arange(100, 119) + 0.5) * 37000 / (0.09 * 0.089), "int32", 0.09 * 0.089)
    return Operator("FULLY_CONNECTED", [x, weights, bias], [Tensor("int8", (), 37000)])


@pytest.mark.parametrize(
    ("arithmetic", "rival", "make"),
    [
        ("xnnpack", "litert", _logistic),
        ("xnnpack", "litert", _bound_on_a_tie),
        ("xnnpack", "litert", _softmax),
        ("tflm", "litert", _logistic),
        ("tflm", "xnnpack", _sums_near_a_step),
    ],
)
def test_a_rule_that_rarely_shows(arithmetic, rival, make, backend):
    model = Model(make())
    expected = run_peer(model, arithmetic)
    assert (run(model, rival, {"backend": "reference"}) != expected).any()
    assert_identical(run(model, arithmetic, backend), expected)


def dense(accumulators, multiplier, zero_point=0):
    """A layer with these sums. A scale has only 24 bits, which is enough to keep the values of each report."""
    x, weights = variable([[0]], "int8", 1.0), constant(np.ones((len(accumulators), 1)), "int8", multiplier)
    inputs = [x, weights, constant(accumulators, "int32", multiplier)]
    return Model(Operator("FULLY_CONNECTED", inputs, [Tensor("int8", (), 1.0, zero_point)]))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        pytest.param(
            dense([7984], 1583594044 * 2.0**-40), {"tflm": [12], "single-rounding": [11]}, id="tensorflow#25087"
        ),
        pytest.param(dense([585], 1527099593 * 2.0**-37, -126), {"tflm": [-119]}, id="tensorflow#102943"),
        pytest.param(dense([1, 5], 1 / 4), {"litert": [0, 1], "tflm": [1, 2]}, id="CMSIS-NN#214"),
        pytest.param(
            dense([-6, -2, 2, 6], 1 / 4),
            {"litert": [-2, -1, 1, 2], "single-rounding": [-1, 0, 1, 2], "xnnpack": [-2, 0, 0, 2]},
            id="ties",
        ),
    ],
)
def test_values_from_bug_reports(model, expected, backend):
    assert {name: run(model, name, backend).ravel().tolist() for name in expected} == expected


@pytest.mark.parametrize("name", [*LAYERS, "ADD", "SUB", "MUL", "MEAN"])
def test_single_rounding_is_native_and_within_a_step_of_double_rounding(name):
    for model, twice in random_models("tflm", name, "int8")[:2]:
        once = run(model, "single-rounding", {"backend": "reference"})
        assert np.abs(once.astype(int) - twice).max() <= 1
        assert_identical(run(model, "single-rounding", {"strict": True}), once, str(model))


@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack"])
@pytest.mark.parametrize("dtype", ["float32", "bool", "int32"])
def test_a_softmax_of_bytes_into_another_kind_is_refused(arithmetic, dtype):
    model = Model(Operator("SOFTMAX", [variable([[1, 2]], "int8", 0.1)], [Tensor(dtype)], {"beta": 1.0}))
    with pytest.raises(zeropoint.UnsupportedModel, match=f"{dtype} is not supported for the output"):
        zeropoint.read(bytes(model), arithmetic)


@pytest.mark.filterwarnings("error")
def test_a_scale_whose_reciprocal_overflows_gives_no_warning():
    model = Model(Operator("QUANTIZE", [variable([-1, 1], "float32")], [Tensor("int8", (), 1e-42)]))
    assert run(model, "xnnpack", {"backend": "reference"}).tolist() == [-128, 127]
