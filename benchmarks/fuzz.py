"""Try mutated models and dumps, and count how far they get. It needs Linux, and ../shared.

    python benchmarks/fuzz.py 100000 [--first NUMBER] [--format NAME] [--native SHARE] [--jobs N]

A crash, a hang, a native result unlike the reference's, and any exception but a `zeropoint.Error` are faults. One of
each kind is printed with its number, which `1 --format NAME --first NUMBER` tries again. The status is then 1.
"""

import argparse
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ZEROPOINT_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}

from support.fuzzing import campaign
from support.fuzzing.trials import STAGES

SHARES = {"tflite": 0.36, "flatbuffer": 0.14, "onnx": 0.3, "spec": 0.2, "dump": 0.03}
"""Dumps are not models, so they come on top."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--format", choices=SHARES)
    parser.add_argument("--native", type=float, default=0.1, help="the share that is compiled, if it gets that far")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    faults, rows = defaultdict(list), [("format", "distinct", *STAGES, "faults")]
    for name, share in ({options.format: 1} if options.format else SHARES).items():
        numbers = range(options.first, options.first + round(share * options.count))
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
            slices = [numbers[job :: options.jobs] for job in range(options.jobs)]
            parts = list(pool.map(partial(campaign.run, name, native_share=options.native), slices))
        found = {number: fault for part in parts for number, fault in part.faults.items()}
        for number, fault in found.items():
            faults[name, fault.partition("\n")[0]].append((number, fault))
        counts = [sum(part.stages[stage] for part in parts) for stage in STAGES]
        rows.append((name, len(set().union(*(part.digests for part in parts))), *counts, len(found)))

    for (name, _), examples in faults.items():
        print(f"== {name} {examples[0][0]}, and {len(examples) - 1} more: {examples[0][1]}")
    for row in rows:
        print("".join(f"{cell:>12}" for cell in row))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
