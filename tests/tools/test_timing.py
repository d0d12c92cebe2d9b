"""The method of `bench`, on a clock that only the timed calls advance."""

import itertools
from types import SimpleNamespace

import pytest

from zeropoint.tools.speed import timing


def test_engines_take_turns_and_outliers_do_not_move_the_median(monkeypatch):
    clock, order, pauses = [0.0], [], []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0], sleep=pauses.append))

    def engine(name, seconds):
        def call():
            order.append(name)
            clock[0] += seconds * (3 if len(order) % 101 == 0 else 1)

        return call

    costs = {"a": 2e-5, "b": 1e-3, "c": 0.1}
    timings = timing.time_interleaved({name: engine(name, cost) for name, cost in costs.items()}, 0.5, pause=0.05)
    assert {name: found.median_seconds for name, found in timings.items()} == pytest.approx(costs)
    assert "".join(name for name, _ in itertools.groupby(order)) == "abc" + "abc" + "bca" + "cab"
    assert pauses == [0.05] * 9
