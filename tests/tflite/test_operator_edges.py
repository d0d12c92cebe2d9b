"""What random valid models do not reach: TFLite Micro's own types, exact ties, run-time parameters and misuse."""

import contextlib
import zlib

import numpy as np
import pytest
from support.compare import assert_identical
from support.litert import run_litert
from support.random_operators import GENERATORS, pick, real, result, tensor
from support.random_operators.basics import like
from support.random_operators.detection import POST_PROCESS
from support.runtimes import tflite_micro
from support.tflite_writer import Model, Operator, Tensor, constant, variable

import zeropoint
from zeropoint import InvalidInput, InvalidModel, UnsupportedModel

pytestmark = pytest.mark.filterwarnings("ignore::zeropoint.errors.ModelWarning")


def run(operator, **options):
    model = Model(operator)
    return zeropoint.load(bytes(model), **options).run(*model.feeds)


def floats(*shape):
    return variable(np.ones(shape), "float32")


@pytest.mark.parametrize("name", ["ADD_N", "CUMSUM", "SQUARED_DIFFERENCE"])
def test_types_that_only_tflite_micro_has(name, backend, rng):
    for _ in range(12 if "backend" in backend else 1):
        dtype = "int16" if name == "SQUARED_DIFFERENCE" else "int8"
        x = tensor(rng, dtype, (3, 4, 19))
        others = [constant(1)] if name == "CUMSUM" else [like(rng, x, x.shape) for _ in range(1 + (name == "ADD_N"))]
        y = result(rng, dtype, real(x) ** 2 if dtype == "int16" else 3 * real(x))
        y.shape = x.shape
        options = {"exclusive": pick(rng, False, True), "reverse": pick(rng, False, True)} if name == "CUMSUM" else {}
        operator = Operator(name, [x, *others], [y], options)
        (expected,) = tflite_micro(Model(operator))(*Model(operator).feeds)
        assert_identical(run(operator, arithmetic="tflm", **backend)[0], expected, str(Model(operator)))


@pytest.mark.parametrize(
    ("name", "scale", "zero_point", "output_scale"),
    [
        ("HARD_SWISH", 0.08859234303236008, 0, 0.056998565793037415),
        ("RSQRT", 0.09472347795963287, -128, 0.010583601891994476),
    ],
)
def test_scales_whose_multiplier_differs_between_float32_and_float64(name, scale, zero_point, output_scale):
    x = variable(np.arange(-128, 128), "int8", scale, zero_point)
    operator = Operator(name, [x], [Tensor("int8", (), output_scale, -100)])
    assert_identical(run(operator)[0], run_litert(Model(operator))[0])


def detection(scores, anchors, **options):
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": len(scores[0])} | options
    options = {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.5} | options
    options |= dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0)
    inputs = [np.zeros((1, len(anchors), 4)), [scores], anchors]
    outputs = [Tensor("float32") for _ in range(4)]
    return Operator(POST_PROCESS, [variable(x, "float32") for x in inputs], outputs, custom_options=options)


@pytest.mark.parametrize("regular", [False, True])
def test_detection_keeps_a_score_and_an_overlap_that_equal_their_thresholds(regular):
    """The second box is half of the first, and the third has no area."""
    anchors = [[1, 1, 2, 2], [0.5, 1, 1, 2], [1, 1, 0, 0]]
    operator = detection([[0.5], [0.25], [0.25]], anchors, use_regular_nms=regular)
    boxes, _, scores, count = actual = run(operator)
    assert boxes.tolist() == [[[0, 0, 2, 2], [0, 0, 1, 2], [1, 1, 1, 1]]]
    assert (scores.tolist(), count.tolist()) == ([[0.5, 0.25, 0.25]], [3])
    for got, wanted in zip(actual, run_litert(Model(operator)), strict=True):
        assert_identical(got, wanted)


def test_spare_places_of_a_detection_hold_zeros():
    operator = detection([[0.5, 0.75], [0.875, 0]], [[1, 1, 2, 2], [9, 9, 2, 2]], max_classes_per_detection=3)
    _, classes, scores, count = run(operator)
    assert scores.tolist() == [[0.875, 0, 0, 0.75, 0.5, 0, 0, 0, 0]]
    assert (classes.tolist(), count.tolist()) == ([[0, 1, 0, 1, 0, 0, 0, 0, 0]], [2])


@pytest.mark.parametrize(
    "name", "BROADCAST_TO CUMSUM FILL ONE_HOT PADV2 RANGE SPLIT_V STRIDED_SLICE SUM TILE TOPK_V2 TRANSPOSE".split()
)
def test_parameters_may_arrive_at_run_time(name, rng):
    operator = GENERATORS[name, "int32"](rng)
    expected = run_litert(Model(operator))
    for x in operator.inputs:
        x.constant = False
    for got, wanted in zip(run(operator), expected, strict=True):
        assert_identical(got, wanted)


@pytest.mark.parametrize("start", [[-1, 0], [3, 0], [0, 1]])
def test_a_slice_that_leaves_its_input_at_run_time_is_refused(start, backend):
    operator = Operator("SLICE", [floats(4, 3), variable(start, "int32"), constant([2, 3])], [Tensor("float32")])
    with pytest.raises(InvalidInput, match=r"operator 0 \(SLICE\).*outside"):
        run(operator, **backend)


def test_the_ends_of_a_slice_may_count_from_its_starts():
    x = variable(np.arange(20).reshape(4, 5), "int32")
    operator = Operator("STRIDED_SLICE", [x, *map(constant, ([1, 2], [2, 3], [1, 2]))], [x.like()], {"offset": True})
    assert run(operator)[0].tolist() == run_litert(Model(operator))[0].tolist() == [[7, 9], [12, 14]]


@pytest.mark.parametrize(
    ("name", "dtype", "value"),
    [("SUM", "float32", 0), ("REDUCE_PROD", "int32", 1), ("REDUCE_MAX", "int32", -(2**31)), ("REDUCE_ALL", "bool", 1)],
)
def test_a_reduction_of_nothing_gives_its_neutral_value(name, dtype, value, backend):
    x = variable(np.zeros((2, 0)), dtype)
    assert (
        run(Operator(name, [x, constant([1])], [x.like()], {"keep_dims": False}), **backend)[0].tolist() == [value] * 2
    )


def test_a_spectrogram_passes_complex_numbers_between_operators(backend, rng):
    frames = variable(rng.normal(size=(7, 1, 50)), "float32")
    spectrum, squeezed = Tensor("complex64"), Tensor("complex64")
    model = Model(
        Operator("RFFT2D", [frames, constant([1, 64])], [spectrum]),
        Operator("RESHAPE", [spectrum, constant([7, 33])], [squeezed]),
        Operator("COMPLEX_ABS", [squeezed], [Tensor("float32")]),
    )
    (magnitudes,) = zeropoint.load(bytes(model), **backend).run(*model.feeds)
    np.testing.assert_allclose(magnitudes, abs(np.fft.rfft(frames.data[:, 0].astype(float), 64)), 2**-22)


_FLOAT = [Tensor("float32")]
REFUSALS = [
    (Operator("MAXIMUM", [variable([1j], "complex64")] * 2, [Tensor("complex64")]), UnsupportedModel, "complex64"),
    (Operator("RFFT2D", [floats(2, 6), constant([1, 6])], [Tensor("complex64")]), InvalidModel, "powers of two"),
    (Operator("SQUEEZE", [floats(1, 2)], _FLOAT, {"squeeze_dims": [1]}), InvalidModel, "axis 1 .* size is not 1"),
    (Operator("SLICE", [floats(4), constant([3]), constant([2])], _FLOAT), InvalidModel, "does not fit"),
    (Operator("RANGE", [constant(n) for n in (0, 5, -1)], [Tensor("int32")]), InvalidModel, "do not lead from 0 to 5"),
    (Operator("TANH", [variable([1], "int16", 0.1)], [Tensor("int16", (), 0.1)]), InvalidModel, "scale 1/32768"),
    (detection([[1]], [[1, 1, 1, 1]], soft=True), UnsupportedModel, "an entry .'soft'"),
    (detection([[1]], [[1, 1, 1, 1]], num_classes=5), InvalidModel, "one image and 5 classes"),
]


@pytest.mark.parametrize(("operator", "error", "cause"), REFUSALS, ids=[operator.name for operator, *_ in REFUSALS])
def test_a_refusal_names_the_operator_and_the_cause(operator, error, cause):
    with pytest.raises(error, match=f"operator 0 .*{operator.name}.*{cause}"):
        run(operator)


def damage(rng, operator):
    """Change one thing: a tensor's type, scale, shape or values, or an option."""
    x, odd = pick(rng, *filter(None, operator.inputs), operator.outputs[0]), pick(rng, -1, 0, 1, 2, 3, -7, 2**31 - 1)
    match pick(rng, "type", "scale", "shape", "values", "option"):
        case "type" if x.dtype != "int4":
            x.dtype = pick(rng, "bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "complex64")
            x.zero_point, x.data = 0, None if x.data is None else np.ones(x.data.shape, x.dtype)
        case "scale":
            x.scale, x.zero_point = pick(rng, None, 1e-38, 1e38, 1.0, [0.5] * (x.shape or [2])[0]), 0
        case "shape" if x.data is not None:
            x.shape = pick(rng, (), (0,), (*x.shape, 1), x.shape[1:], (*x.shape[:-1], 0), x.shape[::-1])
            x.data = np.resize(x.data, x.shape)
        case "values" if x.data is not None and x.data.size and x.data.dtype.kind == "i":
            x.data.flat[rng.integers(x.data.size)] = np.array(odd).astype(x.data.dtype)
        case "option" if operator.options:
            name = pick(rng, *operator.options)
            is_number = type(operator.options[name]) in (int, float)
            operator.options[name] = min(odd, 100) if is_number else operator.options[name]


@pytest.mark.parametrize("name", dict.fromkeys(name for name, _ in GENERATORS))
def test_a_misused_operator_runs_or_is_refused(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    generators = [generate for (other, _), generate in GENERATORS.items() if other == name]
    for _ in range(12):
        operator = pick(rng, *generators)(rng)
        damage(rng, operator)
        with contextlib.suppress(zeropoint.Error):
            graph = zeropoint.read(bytes(model := Model(operator)))
            if all(value.type.size < 10**6 for node in graph.nodes for value in node.outputs):
                outputs = zeropoint.compile(graph, backend="reference").run(*model.feeds)
                assert [y.dtype.name for y in outputs] == [y.dtype for y in model.outputs]
