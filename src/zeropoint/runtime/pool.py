"""The process's one pool of native threads. Its code and its state are never freed, since its workers never end."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence

from zeropoint.codegen import llvm, pool, system
from zeropoint.runtime.buffers import address_of, aligned_bytes


class Pool:
    def __init__(self) -> None:
        code = llvm.LoadedObject(pool.pool_object(llvm.host_triple()))
        self._start = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)(code.address(pool.START))
        self._run = ctypes.CFUNCTYPE(ctypes.c_int32)(code.address(pool.RUN))
        self._state = aligned_bytes(pool.STATE_BYTES)
        # A reference that nobody gives back: a worker may still be spinning while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, self._state)))
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A forked child has none of the workers, and whatever they or other callers held stays held."""
        self._state[:] = 0
        self._lock = threading.Lock()
        self._threads = self._asked = 1

    def grow(self, threads: int) -> int:
        """Start workers until `threads` can run, the caller included, as far as the system allows. Returns how many."""
        with self._lock:
            self._asked = max(self._asked, threads)
            allowed = min(threads, system.usable_cpus(), pool.MAX_THREADS)
            while self._threads < allowed and self._start(address_of(self._state), self._threads) == 0:
                self._threads += 1
            return min(allowed, self._threads)

    def job(self, entry: int, bases: int, stages: Sequence[Sequence[int]]) -> Callable[[], int]:
        """A function that runs the stages in one native call, and returns the status."""
        words = pool.job_words(address_of(self._state), entry, bases, stages)
        job = ctypes.byref((ctypes.c_size_t * len(words))(*words))
        threads = max(map(len, stages)) - 1

        def run() -> int:
            if self._asked < threads:
                self.grow(threads)
            return self._run(job)

        return run


_new_pool = functools.cache(Pool)


def shared_pool() -> Pool:
    with llvm.LOCK:
        return _new_pool()


def usable_threads(wanted: int) -> int:
    """How many of the wanted threads a run can have."""
    if wanted == 1 or not system.IS_POSIX or system.usable_cpus() == 1:
        return 1
    return shared_pool().grow(wanted)
