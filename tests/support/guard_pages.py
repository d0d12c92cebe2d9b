"""Running a program so that any access just outside a buffer is a segmentation fault."""

import ctypes
import mmap

import numpy as np

from zeropoint.codegen.compiler import compile_graph
from zeropoint.codegen.llvm import LoadedObject
from zeropoint.codegen.program import ENTRY
from zeropoint.codegen.targets import find_target
from zeropoint.passes import optimize


def guarded(array, at_end):
    """A copy that touches an unreadable page at its end or at its start."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(raw.ctypes.data + offset), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (size - array.nbytes if at_end else 0)
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def compile_for(graph, target, threads=1):
    return compile_graph(optimize(graph), find_target(target), threads)


def run_guarded(program, graph, inputs, rng):
    """Run with guard pages on either side, over an arena of noise, and with the tasks of each stage in random order."""
    loaded = LoadedObject(program.code)
    execute = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(loaded.address(ENTRY))
    runs = []
    for at_end in (False, True):
        noise = [
            rng.integers(0, 256, v.type.nbytes, np.uint8).view(v.type.dtype).reshape(v.shape) for v in graph.outputs
        ]
        arena = rng.integers(0, 256, program.arena_bytes, np.uint8)
        buffers = [guarded(x, at_end) for x in (np.frombuffer(program.constants, np.uint8), arena, *inputs, *noise)]
        bases = np.array([buffer.ctypes.data for buffer in buffers], np.uintp)
        for stage in program.stages:
            for task in rng.permutation(len(stage) - 1):
                assert execute(bases.ctypes.data, stage[task], stage[task + 1]) == 0
        runs.append(buffers[-len(noise) :])
    assert all(a.tobytes() == b.tobytes() for a, b in zip(*runs, strict=True)), "the result depends on the arena"
    return runs[0]
