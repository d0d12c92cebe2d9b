"""Trying numbered mutants in a worker process, under caps on memory and time. A new worker follows one that dies."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
import traceback
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import zeropoint
from support.fuzzing import dumps, onnx, specs, tflite, trials

CPU_SECONDS = 10
MEMORY_BYTES = 3 << 30
"""Of address space, beyond what the worker starts with."""

FORMATS = {
    "tflite": (tflite.generated, trials.model),
    "flatbuffer": (tflite.patched, trials.model),
    "onnx": (onnx.mutant, trials.model),
    "spec": (specs.mutant, trials.spec),
    "dump": (dumps.mutant, trials.dump),
}


@dataclass
class Results:
    stages: Counter = field(default_factory=Counter)
    """How many mutants passed each stage."""
    faults: dict = field(default_factory=dict)
    """What went wrong, by the mutant's number."""
    digests: set = field(default_factory=set)
    """Two mutations may give the same file."""


def mutant(name, number):
    """The mutant, and the generator that makes the choices of its trial."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    return FORMATS[name][0](rng), rng


def stages_of(trial, data, rng, natively):
    """The stages that are passed before the end or a refusal. Any other exception is a fault, and so is a warning."""
    passed = ["tried"]
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", zeropoint.errors.ModelWarning)
        try:
            for stage in trial(data, rng, natively):
                passed.append(stage)
        except zeropoint.Error as error:
            assert str(error)
    return passed


def run(name, numbers, native_share, cpu_seconds=CPU_SECONDS):
    results, numbers = Results(), list(numbers)
    mutant(name, 0)  # The seed files are made once, here.
    while numbers:
        with tempfile.TemporaryFile("w+") as report, tempfile.TemporaryFile("w+") as last_words:
            if not (worker := os.fork()):
                try:
                    _cap(last_words)
                    for number in numbers:
                        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
                        print(json.dumps(_attempt(name, number, native_share)), file=report, flush=True)
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            report.seek(0)
            last_words.seek(0)
            outcomes = list(map(json.loads, report))
            if len(outcomes) < len(numbers):
                cause = "a hang" if status == -signal.SIGPROF else f"a crash, status {status}"
                outcomes.append((None, ["tried"], f"{cause}\n{last_words.read()}"))
        for number, (digest, stages, fault) in zip(numbers, outcomes, strict=False):
            results.digests.add(digest)
            results.stages.update(stages)
            results.faults |= {number: fault} if fault else {}
        del numbers[: len(outcomes)]
    return results


def _cap(last_words):
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(last_words.fileno(), 2)
    faulthandler.enable(last_words)
    faulthandler.register(signal.SIGPROF, last_words, chain=True)  # The default action follows, and ends the worker.


def _attempt(name, number, native_share):
    digest = None
    try:
        data, rng = mutant(name, number)
        digest = hash(data if isinstance(data, bytes) else tuple(data.items()))
        return digest, stages_of(FORMATS[name][1], data, rng, rng.random() < native_share), None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if "site-packages" not in frame.filename][-1]
        where = f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"
        return digest, ["tried"], f"{where}\n{traceback.format_exc()}"
