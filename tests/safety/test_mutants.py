"""A quick round of what benchmarks/fuzz.py does at length."""

import os
import signal
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the workers are forked, and measure themselves in /proc", allow_module_level=True)

from support.fuzzing import campaign

import zeropoint

COUNTS = {"tflite": 1000, "flatbuffer": 400, "onnx": 1000, "spec": 600, "dump": 100}


@pytest.mark.parametrize("name", COUNTS)
def test_a_mutant_runs_or_is_refused(name):
    results = campaign.run(name, range(COUNTS[name]), native_share=0.08)
    assert results.faults == {}
    assert 0.1 * COUNTS[name] < results.stages["ran"] < 0.9 * COUNTS[name], "the mutations are too harsh, or too mild"
    assert results.stages["compared"] or name == "dump"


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
    monkeypatch.setattr(campaign, "mutant", lambda name, number: (bytes([number]), campaign.np.random.default_rng(0)))
    monkeypatch.setitem(campaign.FORMATS, "planted", (None, trial))
    results = campaign.run("planted", range(len(faults)), 0, cpu_seconds=0.3)
    kinds = {number: " ".join(fault.split()[:2]) for number, fault in results.faults.items()}
    assert kinds == {0: "a crash,", 1: "a hang", 2: "MemoryError at", 3: "IndexError at"}
    assert results.stages == {"tried": 6, "ran": 1}
