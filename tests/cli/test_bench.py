import sys

import pytest
from support.commands import DIGITS, SEVEN, copying
from support.needs import peer

from zeropoint.runtime.session import Session


@pytest.fixture
def bench(cli):
    return lambda *arguments: cli("bench", "--seconds=0.02", "--backend=reference", *arguments)


def test_both_peers_are_timed_and_checked(bench, saved):
    peer("ai_edge_litert"), peer("openvino")
    model = saved(copying((1, 4), "float32", signature=(-1, 4)))
    report = bench(model, DIGITS, "--against=litert,openvino", "--threads=2", "--json").json
    copy, digits = report["models"]
    assert report["peers"]["litert"] == "2.4.1"
    assert [engine["agreement"]["equal"] for engine in copy["engines"].values()] == [True] * 3
    ours, *peers = (engine["timing"]["median_seconds"] for engine in digits["engines"].values())
    assert digits["speedups"] == {"litert": peers[0] / ours, "openvino": peers[1] / ours, "fastest": min(peers) / ours}
    product = copy["speedups"]["fastest"] * digits["speedups"]["fastest"]
    assert report["geometric_means"]["fastest"] == pytest.approx(product**0.5)


def test_a_peer_that_cannot_run_a_model_is_in_the_table(bench, saved):
    peer("ai_edge_litert")
    outcome = bench(saved(copying((1,) * 8, "float32")), DIGITS, "--against=litert")  # LiteRT pads up to rank 5.
    assert outcome.status == 0
    assert next(line for line in outcome.out.splitlines() if line.startswith("m ")).endswith("cannot run")
    assert "litert cannot run m:" in outcome.out
    assert "geometric mean" in outcome.out
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_a_wrong_integer_output_fails(bench, monkeypatch):
    assert bench(DIGITS, "--input", SEVEN).status == 0
    right, sessions = Session.run, []

    def run(self, *inputs):  # The first session to run is the reference.
        sessions.append(self)
        return [y ^ (self is not sessions[0]) for y in right(self, *inputs)]

    monkeypatch.setattr(Session, "run", run)
    outcome = bench(DIGITS)
    assert (outcome.status, outcome.err) == (1, "zeropoint differs from the reference executor on digits\n")
    assert outcome.out.endswith("!=\n")


def test_refusals(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    bench(DIGITS, "--against=openvino").assert_refused("openvino", "`peers` extra")
    bench(DIGITS, "--against=tvm").assert_refused("'tvm'", "litert, onnxruntime, openvino")
    bench(DIGITS, "--seconds=nan").assert_refused("positive")
    bench(DIGITS, "--input=none.npy").assert_refused("none.npy")
