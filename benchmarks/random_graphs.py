"""Compare native code with the reference on many seeded random graphs, each in a process of its own.

    python benchmarks/random_graphs.py 5000 [--first SEED] [--jobs N]

A graph that differs, crashes or hangs is cut down to its shortest failing start and printed. The status is then 1.
"""

import argparse
import multiprocessing
import os
import resource
import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ZEROPOINT_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}

from support.random_graphs import RandomGraph
from support.small_graphs import convolutions

import zeropoint

FORK = multiprocessing.get_context("fork")
CPU_SECONDS = 30  # A hundred times what the average graph takes.


def warm_up():
    """Compile the thread pool and the direct call once, rather than in each child."""
    zeropoint.compile(convolutions(), threads=2)


def check(graph):
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    graph.check()


def fault(graph):
    """What went wrong, if anything. An exception has printed itself already."""
    child = FORK.Process(target=check, args=[graph])
    child.start()
    child.join()
    if child.exitcode < 0:
        return (
            "runs out of time or memory"
            if child.exitcode == -signal.SIGKILL
            else f"gets {signal.Signals(-child.exitcode).name}"
        )
    return "fails" if child.exitcode else ""


def trial(seed):
    """The graph's target, its ops, and whether it was exact."""
    graph = RandomGraph(seed)
    if what := fault(graph):
        starts = (RandomGraph(seed, steps) for steps in range(1, graph.steps))
        shortest = next((start for start in starts if fault(start)), graph)
        print(f"RandomGraph({seed}, {shortest.steps}) {what} on {shortest}\n", flush=True)
    return graph.target, [type(node.op).__name__ for node in graph.graph.nodes], not what


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    targets, ops, exact = Counter(), Counter(), 0
    with ProcessPoolExecutor(options.jobs, FORK, warm_up) as pool:
        for target, names, is_exact in pool.map(trial, range(options.first, options.first + options.count)):
            targets[target] += 1
            ops.update(names)
            exact += is_exact
            if targets.total() % 100 == 0:
                print(f"{exact:,} of {targets.total():,} are exact so far", flush=True)
    print(f"{exact:,} of {options.count:,} graphs are exact; they have {ops.total():,} ops of {len(ops)} kinds")
    for counts in (targets, ops):
        print(", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
    return exact != options.count


if __name__ == "__main__":
    sys.exit(main())
