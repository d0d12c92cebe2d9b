"""The speed of threads: within one run, beside XNNPACK; across Python threads; and in a process with only one CPU.

python benchmarks/threads.py MODEL... [--threads N] [--seconds S]
"""

import argparse
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zeropoint
from zeropoint.cli.output import print_table
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.peers import find_peer
from zeropoint.tools.speed.timing import cpu_name, time_interleaved

PAUSE_SECONDS = 0.05  # Longer than either engine's workers spin.
BATCH_SECONDS = 0.02  # What each Python thread gets at a time, so that handing it over costs little.


def medians(calls, seconds):
    return [
        timing.median_seconds for timing in time_interleaved(dict(enumerate(calls)), seconds, PAUSE_SECONDS).values()
    ]


def one_and_many(model, threads):
    sessions = [zeropoint.load(model, threads=count) for count in (1, threads)]
    return [functools.partial(session.run, *random_inputs(session.inputs)) for session in sessions]


def across_python_threads(call, call_seconds, threads, seconds):
    """The throughput of that many callers of one session, over that of one caller."""
    repeats = max(round(BATCH_SECONDS / call_seconds), 1)

    def batch(_):
        for _ in range(repeats):
            call()

    with ThreadPoolExecutor(threads) as callers:
        alone, together = medians([lambda: batch(0), lambda: list(callers.map(batch, range(threads)))], seconds)
    return threads * alone / together


def on_one_cpu(model, threads, seconds):
    """The speed with many threads requested, over that with one."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        one, many = medians(one_and_many(model, threads), seconds)
        assert os.sched_getaffinity(0) == {min(allowed)}, "the affinity has changed"
    finally:
        os.sched_setaffinity(0, allowed)
    return one / many


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each comparison")
    options = parser.parse_args()
    threads, seconds = options.threads, options.seconds

    rows = [["model", "1 thread, us", f"{threads} threads", "XNNPACK", f"{threads} callers", "both", "on one CPU"]]
    for model in options.models:
        calls = one_and_many(model, threads)
        inputs = random_inputs(zeropoint.load(model, backend="reference").inputs)
        peers = [find_peer("litert").prepare(model, inputs, count) for count in (1, threads)]
        *times, peer_one, peer_many = medians([*calls, *peers], 2 * seconds)
        shared = [across_python_threads(call, t, threads, seconds) for call, t in zip(calls, times, strict=True)]
        gain = times[0] / times[1]
        ratios = [gain, peer_one / peer_many, shared[0], shared[1] * gain, on_one_cpu(model, threads, seconds)]
        rows.append([model.stem, f"{times[0] * 1e6:,.1f}", *(f"{ratio:.2f}x" for ratio in ratios)])
    print(f"{cpu_name()}; runs per second, over those of one caller on one thread")
    print_table(rows, "<>>>>>>")


if __name__ == "__main__":
    main()
