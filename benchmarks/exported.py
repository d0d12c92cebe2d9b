"""Time an exported model against a session: `python benchmarks/exported.py MODEL [TARGET]`. It needs a C compiler.

The export is linked as a shared library, so that the two can take turns in one process. Its arena is static data.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import zeropoint
from zeropoint.tools.deploy.export import export
from zeropoint.tools.speed.timing import cpu_name

ROUNDS, RUNS = 200, 5
WRAPPER = """
#include "net.h"
static _Alignas(NET_ARENA_ALIGNMENT) unsigned char arena[NET_ARENA_BYTES];
int run(const void *const *inputs, void *const *outputs) { return net_run(inputs, outputs, arena); }
"""


def main(path: str, target: str = "host") -> None:
    graph, rng = zeropoint.read(path), np.random.default_rng(0)
    session = zeropoint.compile(graph, target=target, strict=True)
    inputs = [rng.uniform(0, 127, info.shape).astype(info.dtype) for info in session.inputs]
    expected = session.run(*inputs)
    outputs = list(map(np.zeros_like, expected))
    tables = [(ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays)) for arrays in (inputs, outputs)]

    with tempfile.TemporaryDirectory() as folder:
        result = export(graph, target)
        result.write(Path(folder))
        Path(folder, "run.c").write_text(WRAPPER)
        subprocess.run("cc -O2 -shared -fPIC run.c net.o -lm -o net.so".split(), cwd=folder, check=True)
        library = ctypes.CDLL(str(Path(folder, "net.so")))

    def fastest(run) -> float:
        """The first run of a turn also brings back the weights that the other's turn pushed out of the cache."""
        stamps = [time.perf_counter()]
        for _ in range(RUNS):
            run()
            stamps.append(time.perf_counter())
        return float(np.diff(stamps).min())

    rounds = [(fastest(lambda: session.run(*inputs)), fastest(lambda: library.run(*tables))) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{Path(path).name}, {result.target}, {cpu_name()}")
    print(f"session {ours * 1e3:.3f} ms, exported {theirs * 1e3:.3f} ms")
    print(f"exported / session, the median of {ROUNDS} rounds: {statistics.median(b / a for a, b in rounds):.3f}")
    print(f"equal results: {all(map(np.array_equal, outputs, expected))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
