import numpy as np
import pytest
from support.commands import DIGITS, SEVEN
from support.device import Device, computing
from support.onnx_writer import Model as OnnxModel
from support.tflite_writer import Model, Operator, Tensor, constant, variable

from zeropoint.tools import explain


def dense(accumulator, factor, zero_point=0):
    """A layer whose one sum is 2 * 3 + bias."""
    x, y = variable([[7]], "int8", 1, 5), Tensor("int8", (1, 1), 1, zero_point)
    weights, bias = constant([[3]], "int8", factor), constant([accumulator - 6])
    return bytes(Model(Operator("FULLY_CONNECTED", [x, weights, bias], [y]))), [x.data]


def test_each_rounding_is_shown():
    """5 / 4 rounds to 1 at once, but to 2 by way of 2.5 and 1.5."""
    found = explain(*dense(5, 0.25, -3), operator=0, arithmetic="tflm")
    assert [(tap.at, tap.input, tap.weight, tap.term) for tap in found.taps] == [((0, 0), 7, 3, 6)]
    assert {step.name: step.value for step in found.steps} == {
        "sum": 6,
        "accumulator": 5,
        "factor": 0.25,
        "multiplier": 2**30,
        "shift": -1,
        "first rounding": 3,
        "second rounding": 2,
        "zero point": -1,
        "clamp": -1,
    }
    assert [step.how for step in found.steps if "rounding" in step.name] == [
        "5 * multiplier / 2^31 = 2.5 (a tie), ties up",
        "3 / 2^1 = 1.5 (a tie), ties away from zero",
    ]
    assert (found.value, found.real, found.alternatives["the litert arithmetic"]) == (-1, 2, -2)


def test_the_clamp_says_what_it_did():
    assert explain(*dense(900, 0.25), operator=0).steps[-1].how == "lowered to the top of -128 to 127 (int8)"


@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack"])
def test_the_steps_of_every_operator_end_in_its_result(arithmetic, rng):
    device = Device("tiny_resnet8_int8", arithmetic)
    dump = device.dump()
    for index in (0, 3, 4, 6, 12, 13, 14, 15):
        y = dump[device.key(index)]
        at = tuple(rng.integers(y.shape))
        found = explain(device.path, operator=index, at=at, dump=dump, arithmetic=arithmetic)
        assert found.steps[-1].value == found.value == found.device == y[at]
        assert len(found.steps) > 2 or found.name == "RESHAPE"


def test_it_starts_from_the_device_s_worst_value(cli):
    device = Device("tiny_kws_int8")
    clean, dump = device.dump(), device.dump({3: computing(pad_with=0)})
    np.savez("dump.npz", **{str(key): x for key, x in dump.items()})
    found = cli("explain", device.path, "--dump", "dump.npz", "--operator", 3, "--json").json
    gaps = abs(dump[device.key(3)].astype(int) - clean[device.key(3)])
    assert abs(found["device"] - found["value"]) == gaps[tuple(found["at"])] == gaps.max()
    assert len(found["taps"]) == 9 and None in [tap["input"] for tap in found["taps"]]
    text = cli("explain", device.path, "--dump", "dump.npz", "--operator", 3).out
    assert "padding" in text and f"The device has {found['device']}." in text


def test_refusals(cli):
    cli("explain", DIGITS, SEVEN, "--op", 99).assert_refused("no operator 99", "choose from: 0-")
    cli("explain", DIGITS, SEVEN, "--op", 0, "--at", "0,1").assert_refused("operator 0", "no value at [0, 1]")
    cli("explain", DIGITS, SEVEN, "--op", 0, "--at", "-1").assert_refused("no value at [-1]")
    cli("explain", DIGITS, SEVEN, "--op", 0, "--at", "x").assert_refused("--at takes whole numbers")
    cli("explain", DIGITS, SEVEN, "--op", 0, "--result", 1).assert_refused("no result 1")
    cli("explain", DIGITS, "--op", 1).assert_refused("give the model's inputs")


def test_a_float_operator_of_the_qdq_form_is_explained_by_its_result_and_not_its_input():
    model, affine = OnnxModel(), (np.float32(0.1), np.int8(0))
    x = model.node("DequantizeLinear", model.input(np.int8([5])), *affine)
    y = model.node("QuantizeLinear", model.node("Sigmoid", x), *affine)
    found = explain(model.bytes(), model.feeds, operator=1)
    assert (found.name, found.tensor, found.value) == ("Sigmoid", y, 6)
