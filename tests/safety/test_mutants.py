"""A quick round of what benchmarks/fuzz.py does at length."""

import os
import signal
import sys

import numpy as np
import pytest

if sys.platform != "linux":
    pytest.skip("the workers are forked, and measure themselves in /proc", allow_module_level=True)

from support import tflite_writer as tflite
from support.fuzzing import campaign
from support.onnx_writer import Model
from support.tflite_writer import Operator, Tensor

import zeropoint

COUNTS = {"tflite": 1000, "flatbuffer": 400, "onnx": 1000, "spec": 600, "dump": 100}


@pytest.mark.parametrize("name", COUNTS)
def test_a_mutant_runs_or_is_refused(name):
    results = campaign.run(name, range(COUNTS[name]), native_share=0.08)
    assert results.faults == {}
    assert 0.1 * COUNTS[name] < results.stages["ran"] < 0.9 * COUNTS[name], "the mutations are too harsh, or too mild"
    assert results.stages["compared"] or name == "dump"


def test_a_variadic_node_may_lack_even_its_optional_inputs():
    model = Model()
    model.node("com.microsoft.QEmbedLayerNormalization", model.input(np.int32([[0]])))
    with pytest.raises(zeropoint.InvalidModel, match="must have 18 values, not 2"):
        zeropoint.read(model.bytes())


@pytest.mark.parametrize(("name", "expected"), [("Neg", [0, 2**32 - 1, 1]), ("Sign", [0, 1, 1])])
def test_a_formula_with_a_negative_number_takes_an_unsigned_type(name, expected, backend):
    model = Model()
    model.node(name, model.input(np.uint32([0, 1, 2**32 - 1])))
    assert zeropoint.load(model.bytes(), **backend).run(model.feeds)[0].tolist() == expected


def test_a_softmax_scale_without_a_reciprocal_is_refused():
    model, zero = Model(), np.uint8(0)
    x = model.input(np.uint8([[1, 2]]))
    model.node("com.microsoft.QLinearSoftmax", x, np.float32(1), zero, np.float32(1e-45), zero, opset=13)
    with pytest.raises(zeropoint.UnsupportedModel, match="is too small"):
        zeropoint.read(model.bytes())


def test_a_softmax_from_bytes_to_floats_is_refused_under_xnnpack():
    model = tflite.Model(Operator("SOFTMAX", [Tensor("int8", (1, 2), 0.5)], [Tensor("float32")], {"beta": 1}))
    with pytest.raises(zeropoint.UnsupportedModel, match="float32 is not supported for the output"):
        zeropoint.read(bytes(model), "xnnpack")


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_as_a_scale_is_refused_without_a_warning():
    x = Tensor("int8", (2,), np.uint32([0x7F800001]).view(np.float32))
    with pytest.raises(zeropoint.InvalidModel, match="nan"):
        zeropoint.read(bytes(tflite.Model(Operator("DEQUANTIZE", [x], [Tensor("float32")]))))


def test_the_campaign_notices_each_kind_of_fault_and_goes_on(monkeypatch):
    def spin():
        while True:
            pass

    def refuse():
        raise zeropoint.InvalidModel("no")

    def trial(data, rng, natively):
        faults[data]()
        yield "ran"

    faults = [lambda: os.kill(os.getpid(), signal.SIGKILL), spin, lambda: bytes(1 << 33), lambda: [][0], refuse, int]
    faults = {bytes([number]): fault for number, fault in enumerate(faults)}
    monkeypatch.setattr(campaign, "mutant", lambda name, number: (bytes([number]), np.random.default_rng(0)))
    monkeypatch.setitem(campaign.FORMATS, "planted", (None, trial))
    results = campaign.run("planted", range(len(faults)), 0, cpu_seconds=0.3)
    kinds = {number: " ".join(fault.split()[:2]) for number, fault in results.faults.items()}
    assert kinds == {0: "a crash,", 1: "a hang", 2: "MemoryError at", 3: "IndexError at"}
    assert results.stages == {"tried": 6, "ran": 1}
