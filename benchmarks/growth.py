"""How CPU time and memory grow with ten times the ops, the tensor size or the number of files. It needs Linux.

python benchmarks/growth.py [CASE...] [--scale N]
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ZEROPOINT_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}

from support.commands import DIGITS
from support.data_sets import write_photos
from support.growing_models import MODELS

import zeropoint
from zeropoint.cli import app
from zeropoint.cli.output import print_table
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.timing import cpu_name

FILES = 500
RUNS = 5


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@contextlib.contextmanager
def timed(figures, name):
    start = time.process_time()
    yield
    figures[name] = min((time.process_time() - start) * 1e3, figures.get(name, float("inf")))


def use_model(path, figures):
    with timed(figures, "read, ms"):
        graph = zeropoint.read(path)
    with timed(figures, "compile, ms"):
        session = zeropoint.compile(graph, strict=True)
        session.run(*(inputs := random_inputs(session.inputs)))  # Stages are compiled as they are reached.
    for _ in range(RUNS):
        with timed(figures, "run, ms"):
            session.run(*inputs)


def use_folder(path, figures):
    for name in ("batch, ms", "resume, ms"):
        with timed(figures, name), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            app(["batch", str(DIGITS), str(path), "-o", f"{path}.csv"], standalone_mode=False)


def measure(use, warm_up, path):
    """Runs in a new process. A tiny job goes first, so that imports and other fixed costs cannot flatter the ratio."""
    use(warm_up, {})
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before, figures = megabytes("VmRSS"), {}
    use(path, figures)
    return figures | {"peak, MB": megabytes("VmHWM") - before}


def grow(case, scale, folder):
    """The rows of one case."""
    size = scale * (FILES if case == "files" else MODELS[case][1])
    paths = {count: folder / f"{case}{count}" for count in (2, size, 10 * size)}
    for count, path in paths.items():
        if case == "files":
            write_photos(path, count)
        else:
            path.write_bytes(bytes(MODELS[case][0](count)))
    results = []
    for count in (size, 10 * size):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            use = use_folder if case == "files" else use_model
            results.append(process.submit(measure, use, paths[2], paths[count]).result())
    small, large = results
    return [
        [
            case,
            f"{size:,}",
            name,
            f"{small[name]:,.2f}",
            f"{large[name]:,.2f}",
            f"{large[name] / max(small[name], 0.01):.1f}x",
        ]
        for name in small
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", metavar="CASE", nargs="*", default=[*MODELS, "files"], help=", ".join([*MODELS, "files"])
    )
    parser.add_argument("--scale", type=int, default=1, help="multiplies every size")
    options = parser.parse_args()
    rows = [["case", "size", "", "at that size", "at ten times", "growth"]]
    with tempfile.TemporaryDirectory() as folder:
        for case in options.cases:
            rows += grow(case, options.scale, Path(folder))
    print(f"{cpu_name()}; 10x is linear growth, and the peak is over that of a warm process")
    print_table(rows, "<><>>>")


if __name__ == "__main__":
    main()
