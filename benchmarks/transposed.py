"""Time int8 TRANSPOSE_CONV against XNNPACK: `python benchmarks/transposed.py`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import zeropoint
from zeropoint.tools.speed.bench import benchmark
from zeropoint.tools.speed.peers import find_peer
from zeropoint.tools.speed.timing import cpu_name

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.tflite_writer import Model, Operator, Tensor, constant, variable

CHANNELS, SIZE, STRIDE = 64, 56, 2


def transposed_model(taps: int, rng: np.random.Generator) -> Model:
    shape = (1, SIZE * STRIDE, SIZE * STRIDE, CHANNELS)
    scales = rng.uniform(0.002, 0.004, CHANNELS)
    filters = rng.normal(0, 40, (CHANNELS, taps, taps, CHANNELS)).clip(-127, 127)
    x = variable(rng.integers(-128, 128, (1, SIZE, SIZE, CHANNELS)), "int8", 0.05, -3)
    bias = constant(rng.integers(-9000, 9000, CHANNELS), "int32", 0.05 * scales)
    inputs = [constant(shape), constant(filters, "int8", scales), x, bias]
    options = {"padding": 0, "stride_h": STRIDE, "stride_w": STRIDE}
    return Model(Operator("TRANSPOSE_CONV", inputs, [Tensor("int8", shape, 0.2, 5)], options, version=3))


def main() -> None:
    print(f"{SIZE}x{SIZE}x{CHANNELS} input, stride {STRIDE}, one thread, {cpu_name()}:")
    for taps in (3, 4):
        model = transposed_model(taps, np.random.default_rng(taps))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "transposed.tflite")
            path.write_bytes(bytes(model))
            result = benchmark(path, zeropoint.load(path, strict=True), model.feeds, [find_peer("litert")], 1, 3.0)
        times = ", ".join(f"{name} {m.timing.median_seconds * 1e3:.2f} ms" for name, m in result.engines.items())
        exact = result.engines["zeropoint"].agreement.equal
        print(f"{taps}x{taps}: {result.speedups['litert']:.2f}x the speed of XNNPACK ({times}); exact: {exact}")


if __name__ == "__main__":
    main()
