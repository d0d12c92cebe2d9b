"""Let atheris damage files, guided by the lines of zeropoint that they reach. It needs `uv sync --group fuzz`.

    python benchmarks/fuzz_guided.py {tflite,onnx,spec,dump} FOLDER [-runs=N] [-max_total_time=SECONDS]

FOLDER keeps the corpus between runs, and the first file that shows a fault. Further flags are libFuzzer's.
"""

import os
import sys
import zlib
from collections import Counter
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ZEROPOINT_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}

with atheris.instrument_imports(include=["zeropoint"], exclude=["zeropoint.codegen", "zeropoint.passes"]):
    import numpy as np
    from support.fuzzing import campaign, trials

SEEDS = 1000
MOST_BYTES = 4096


def seeds(name):
    for number in range(SEEDS):
        data = campaign.mutant(name, number)[0]
        if data := data.get("dump.npz") if name == "dump" else data:
            yield data


def main():
    _, name, folder, *flags = sys.argv
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(seeds(name)):
        if len(data) <= MOST_BYTES:
            Path(folder, f"seed{number}").write_bytes(data)
    stages = Counter()

    def attempt(data):
        given, rng = {"dump.npz": data} if name == "dump" else data, np.random.default_rng(zlib.crc32(data))
        stages.update(campaign.stages_of(campaign.FORMATS[name][1], given, rng, natively=False))
        if stages["tried"] % 1000 == 0:  # libFuzzer never returns.
            print({stage: stages[stage] for stage in trials.STAGES}, flush=True)

    caps = [f"-timeout={6 * campaign.CPU_SECONDS}", f"-rss_limit_mb={campaign.MEMORY_BYTES >> 20}"]
    atheris.Setup([sys.argv[0], folder, f"-artifact_prefix={folder}/", *caps, *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
