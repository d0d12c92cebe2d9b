"""Time models under each named arithmetic: `python benchmarks/arithmetics.py MODEL.tflite...`."""

import functools
import sys

import zeropoint
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.timing import cpu_name, time_interleaved

NAMES = ("litert", "tflm", "single-rounding", "xnnpack")


def main() -> None:
    print(f"Median time of a run, one thread, {cpu_name()}:")
    for model in sys.argv[1:]:
        sessions = {name: zeropoint.load(model, arithmetic=name, strict=True) for name in NAMES}
        inputs = random_inputs(sessions["litert"].inputs)
        timings = time_interleaved({name: functools.partial(s.run, *inputs) for name, s in sessions.items()}, 2.0)
        times = ", ".join(f"{name} {timing.median_seconds * 1e6:.1f} us" for name, timing in timings.items())
        print(f"{sessions['litert'].graph.source}: {times}")


if __name__ == "__main__":
    main()
