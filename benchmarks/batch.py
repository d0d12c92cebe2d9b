"""How time and memory grow with the batch, for a model whose first axis may have any size, such as tiny_vww_int8.

python benchmarks/batch.py MODEL [--largest N] [--threads N] [--seconds S]
"""

import argparse
import functools

import zeropoint
from zeropoint.cli.output import print_table
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.timing import cpu_name, time_interleaved


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--largest", type=int, default=10)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5.0, help="for all the batches together")
    options = parser.parse_args()

    graph = zeropoint.read(options.model)
    if graph.resizer is None or any(None not in signature[:1] for signature in graph.resizer.signatures):
        parser.error("the model's batch is fixed")
    sessions = {}
    for batch in range(1, options.largest + 1):
        resized = graph.resizer.graph_for([(batch, *x.shape[1:]) for x in graph.inputs])
        sessions[batch] = zeropoint.compile(resized, threads=options.threads)
    calls = {batch: functools.partial(s.run, *random_inputs(s.inputs)) for batch, s in sessions.items()}
    times = {batch: timing.median_seconds for batch, timing in time_interleaved(calls, options.seconds).items()}

    rows = [["batch", "us", "per item", "arena", "per item"]]
    for batch, session in sessions.items():
        time, arena = times[batch], session.arena_bytes
        shares = time / times[1] / batch, arena / max(sessions[1].arena_bytes, 1) / batch
        rows.append([batch, f"{time * 1e6:,.1f}", f"{shares[0]:.2f}x", f"{arena:,}", f"{shares[1]:.2f}x"])
    print(f"{cpu_name()}; per item is relative to batch 1, so 1.00x is linear growth")
    print_table(rows, ">>>>>")


if __name__ == "__main__":
    main()
