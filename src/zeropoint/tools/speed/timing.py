"""Timing several calls against each other on a machine whose speed drifts."""

import gc
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SAMPLE_SECONDS = 100e-6  # Shorter calls are timed in groups, so that reading the clock costs under 0.1%.
_BURST_SECONDS = 0.02
_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    median_seconds: float
    spread: float
    """Half the interquartile range, as a share of the median."""
    samples: int


def time_interleaved(calls: Mapping[str, Callable[[], object]], seconds: float, pause: float = 0) -> dict[str, Timing]:
    """Time the calls for about `seconds` in all, in rounds that give each a burst, in rotating order.

    `pause` is slept before each burst, and does not count towards `seconds`. It lets the previous engine's
    worker threads stop spinning.
    """
    names = list(calls)
    burst = min(_BURST_SECONDS, seconds / (_LEAST_ROUNDS * len(names)))
    if pause:
        burst *= 3  # Fewer pauses, and time for sleeping cores to reach full speed.
    samples: dict[str, list[float]] = {name: [] for name in names}
    collecting = gc.isenabled()
    gc.disable()
    try:
        groups = {name: max(1, round(_SAMPLE_SECONDS / min(_burst(calls[name], 1, burst)))) for name in names}
        rounds, spent = 0, 0.0
        while rounds < _LEAST_ROUNDS or spent < seconds:
            first = rounds % len(names)
            for name in names[first:] + names[:first]:
                time.sleep(pause)
                start = time.perf_counter()
                samples[name] += _burst(calls[name], groups[name], burst)
                spent += time.perf_counter() - start
            rounds += 1
    finally:
        if collecting:
            gc.enable()
    return {name: _summary(samples[name]) for name in names}


def _burst(call: Callable[[], object], group: int, seconds: float) -> list[float]:
    """The time of one call, for each group of calls. An untimed call first takes the caches back."""
    call()
    samples, repeats = [], range(group)
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in repeats:
            call()
        stop = time.perf_counter()
        samples.append((stop - start) / group)
        if stop >= end:
            return samples


def _summary(samples: list[float]) -> Timing:
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return Timing(median, (high - low) / 2 / median, len(samples))


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()
