"""The time and memory of loading a model and running it once, in new processes, without and with the code cache.

python benchmarks/loading.py MODEL [--repeats N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

CHILD = """
import json, resource, sys, time
start = time.perf_counter()
import numpy
from zeropoint import load
imported = time.perf_counter()
session = load(sys.argv[1])
session.run(*(numpy.zeros(x.shape, x.dtype) for x in session.inputs))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([imported - start, time.perf_counter() - imported, peak, session.arena_bytes]))
"""


def measure(model, cache):
    environment = os.environ | {"ZEROPOINT_CACHE_DIR": cache}
    return json.loads(subprocess.check_output([sys.executable, "-c", CHILD, model], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    runs = {"uncached": [], "cached": []}
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            for figures in runs.values():
                figures.append(measure(options.model, cache))
    for name, figures in runs.items():
        importing, loading, peak, arena = map(statistics.median, zip(*figures, strict=True))
        print(
            f"{name}: importing {importing * 1e3:.0f} ms, load and first run {loading * 1e3:.0f} ms, "
            f"peak {peak:.0f} MiB, arena {arena:,.0f} bytes"
        )


if __name__ == "__main__":
    main()
