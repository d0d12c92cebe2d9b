"""How much faster `Session.map` is than a loop of `Session.run`.

python benchmarks/map.py MODEL... [--items N] [--seconds S]
"""

import argparse
import collections
from pathlib import Path

import zeropoint
from zeropoint.cli.output import print_table
from zeropoint.runtime.streaming import count_workers
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.timing import cpu_name, time_interleaved


def compare(model, count, seconds):
    session = zeropoint.load(model)
    items = [tuple(random_inputs(session.inputs))] * count
    calls = {
        "loop": lambda: collections.deque((session.run(*item) for item in items), 0),
        "map": lambda: collections.deque(session.map(items), 0),
    }
    timings = time_interleaved(calls, seconds)
    loop, mapped = (timings[name].median_seconds / count * 1e6 for name in calls)
    return [Path(model).stem, f"{loop:,.1f}", f"{mapped:,.1f}", f"{loop / mapped:.2f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", metavar="MODEL", nargs="+")
    parser.add_argument("--items", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each model")
    options = parser.parse_args()
    rows = [compare(model, options.items, options.seconds) for model in options.models]
    print(f"{cpu_name()}, {count_workers(None)} workers; microseconds for each item")
    print_table([["model", "loop", "map", "speed"], *rows], "<>>>")


if __name__ == "__main__":
    main()
