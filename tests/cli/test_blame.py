"""`zeropoint blame`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.browser import MARKUP_NAME, opened
from support.commands import DIGITS, EXAMPLES, SEVEN, copying
from support.needs import shared
from support.onnx_operators import GENERATORS
from support.onnx_writer import Model as OnnxModel
from support.tflite_writer import Model, Operator, Tensor, constant, variable

import zeropoint
from zeropoint.frontends.tflite import parse
from zeropoint.frontends.tflite.writer import write_tflite
from zeropoint.tools import blame
from zeropoint.tools.accuracy.report import verdict
from zeropoint.tools.extraction.cutting import mapped


def resnet():
    x = np.load(shared("models/golden/tiny_resnet8_int8.npz"))["in0"]
    return shared("models/tflite/tiny_resnet8_int8.tflite").read_bytes(), x


@pytest.mark.parametrize(("factor", "kind"), [(16, "too coarse"), (1 / 16, "clamps")])
@pytest.mark.parametrize("operator", [0, 2, 3, 5, 8, 14])
def test_a_spoiled_scale_ranks_first(operator, factor, kind):
    data, x = resnet()
    (graph,) = parse(data)
    (y,) = graph.operators[operator].outputs
    spoiled = mapped(graph, lambda t: replace(t, scales=t.scales * np.float32(factor)) if t is y else t)
    report = blame(write_tflite(spoiled), [x], backend="reference")
    assert report.ranking[0].operator == operator
    assert kind in verdict(report.ranking[0])
    layers = [op.origin.index for op in graph.operators if y in op.inputs and op.origin.name == "CONV_2D"]
    assert {bias.operator: bias.factor for bias in report.stale_biases} == pytest.approx(dict.fromkeys(layers, factor))


def test_the_average_pool_of_the_small_resnet_inherits_too_coarse_a_scale():
    data, x = resnet()
    report = blame(data, [x])
    worst = report.ranking[0]
    assert (worst.operator, worst.name, worst.range_used) == (12, "AVERAGE_POOL_2D", 16 / 256)
    assert (len(report.ranking), report.skipped, report.stale_biases) == (16, [], [])
    assert max(finding.error_steps for finding in report.ranking) < 0.3  # 1 / sqrt(12) is that of rounding.


def halving(name="y"):
    """y = x / 2, in steps of 0.25 up to 31.75."""
    inputs = [variable(np.zeros((1, 2)), "int8", 0.25), constant([1], "int8", 0.5)]
    return Model(Operator("MUL", inputs, [Tensor("int8", (), 0.25, 100, name=name)]))


def test_the_figures_add_up_over_the_runs():
    report = blame(bytes(halving()), [np.int8([[1, 4]]), [np.int8([[-3, 74]])]])
    (found,) = report.ranking
    # In steps, the float results are 0.5, 2, -1.5 and 37, and the quantized ones 1, 2, -1 and 27.
    assert (report.runs, found.clamped, found.largest_steps, found.range_used) == (2, 0.25, 10, 29 / 256)
    assert found.error == pytest.approx((100.5 / (0.25 + 4 + 2.25 + 37**2)) ** 0.5)
    assert found.error_steps == pytest.approx((100.5 / 4) ** 0.5)
    assert found.channel_errors == pytest.approx((0.5, 50**0.5))
    assert (found.float_range, found.output_range) == ((-0.375, 9.25), (-57, 6.75))


@pytest.mark.parametrize(("top", "clamped"), [(6, 0), (5, 0.25)])
def test_a_range_that_stands_for_an_activation_is_no_error(top, clamped):
    inputs = [variable(np.zeros(4), "int8", 0.1), constant([0], "int8", 0.1)]
    model = Model(Operator("ADD", inputs, [Tensor("int8", (), top / 255, -128)]))
    assert blame(bytes(model), [np.int8([-50, 10, 20, 100])]).ranking[0].clamped == clamped


def test_a_copy_into_another_scale_is_no_rounding_error():
    model = copying((4,), "int8", 1.0)
    model.outputs[0].scale = 2.0
    with pytest.warns(UserWarning, match="copies stored values"):
        report = blame(bytes(model), [np.int8([10, 20, 30, 40])])
    assert "rounding does not explain" in verdict(report.ranking[0])


def test_the_table_and_the_json_agree(cli):
    photos = sorted(EXAMPLES.glob("*.png"))
    report, lines = cli("blame", DIGITS, *photos, "--json").json, cli("blame", DIGITS, *photos, "--top", 2).out
    errors = [finding["error"] for finding in report["ranking"]]
    assert (report["runs"], errors) == (len(photos), sorted(errors, reverse=True))
    assert [f"{error:.2%}" in lines for error in errors[:2]] == [True, True]
    assert f"and {len(errors) - 2} more" in lines
    assert f"\nOperator {report['ranking'][0]['operator']} " in lines


def test_the_page_shows_the_ranking_and_keeps_names_as_text(cli, saved):
    np.save("x.npy", np.int8([[1, 74]]))
    assert cli("blame", saved(halving(MARKUP_NAME)), "x.npy", "--html", "page.html").status == 0
    with opened(Path("page.html")) as page:
        assert page.locator("td").last.inner_text() == MARKUP_NAME
        assert "Operator 0 (MUL) clamps 50.00% of its results" in page.inner_text("body")


@pytest.mark.parametrize("name", [name for name in GENERATORS if re.search("QLinear(?!Where)|QGemm", name)])
def test_an_onnx_operator_is_within_rounding_of_its_float_twin(name):
    largest = []
    for seed in range(16):
        model = GENERATORS[name](np.random.default_rng(seed), np.dtype(["uint8", "int8"][seed % 2]))
        if zeropoint.read(model.bytes()).outputs[0].type.dtype != np.float32:  # As that of a QGemm may be.
            ranking = blame(model.bytes(), [model.feeds], backend="reference").ranking
            largest += [finding.largest_steps for finding in ranking if not finding.clamped]
    # QLinearSoftmax also rounds 1 / scale down, which can cost a whole step.
    assert 0.3 < max(largest) < (1.51 if "Softmax" in name else 0.51)


@pytest.mark.parametrize(("scale", "kind"), [(1.0, "too coarse"), (0.002, "clamps")])
def test_a_spoiled_scale_of_the_qdq_form_is_charged_to_the_operator_before_it(scale, kind, rng):
    model = OnnxModel()

    def rounded(x, scale):
        affine = np.float32(scale), np.int8(0)
        return model.node("DequantizeLinear", model.node("QuantizeLinear", x, *affine), *affine)

    x = rounded(model.input(rng.uniform(-1, 1, (1, 4, 8, 8)).astype(np.float32)), 1 / 127)
    weights = model.node("DequantizeLinear", rng.integers(-127, 127, (4, 4, 1, 1), np.int8), np.float32(0.01))
    y = rounded(model.node("Relu", model.node("Conv", x, weights)), scale)
    rounded(model.node("Add", y, x), 0.05)
    report = blame(model.bytes(), [model.feeds], backend="reference")
    worst = report.ranking[0]
    assert (worst.operator, worst.name, len(worst.channel_errors)) == (3, "Conv", 4)
    assert kind in verdict(worst)
    assert {finding.name for finding in report.ranking[1:]} == {"QuantizeLinear", "Add"}


def test_a_real_onnx_model_loses_only_what_rounding_must(cli):
    report = cli("blame", shared("models/onnx/mnist_qop_u8s8.onnx"), SEVEN, "--backend=reference", "--json").json
    assert sorted(finding["operator"] for finding in report["ranking"]) == [0, 1, 3, 6]
    assert max(finding["error_steps"] for finding in report["ranking"]) < 0.5


def test_refusals(cli, saved):
    np.save("x.npy", np.zeros(4, np.float32))
    cli("blame", saved(copying((4,), "float32")), "x.npy").assert_refused("m.tflite", "no operator", "quantized")
    cli("blame", DIGITS, SEVEN, "x.npy").assert_refused("run 2", "expected dtype")
    cli("blame", DIGITS, "x.npy", "--html", "x.npy").assert_refused("one of the files to read")
    with pytest.raises(zeropoint.InvalidInput, match="no inputs"):
        blame(DIGITS, [])
    with pytest.raises(zeropoint.InvalidInput, match="an item for each run"):
        blame(DIGITS, np.zeros(4))
