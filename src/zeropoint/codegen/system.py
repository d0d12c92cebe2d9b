"""All that generated code asks of the operating system: a clock, threads, and a way to sleep. It is 64-bit POSIX."""

import os
import time

from zeropoint.codegen.dsl import I32, I64, POINTER, U8, Buffer, Function, Val

IS_POSIX = os.name == "posix"

IMPORTS = frozenset(
    """clock_gettime sched_yield pthread_attr_init pthread_attr_setstacksize pthread_attr_destroy pthread_create
    pthread_detach pthread_mutex_init pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock pthread_cond_init
    pthread_cond_wait pthread_cond_signal""".split()
)

_OPAQUE_BYTES = 128  # A mutex, a condition or a thread's attributes take at most 64 in glibc, musl and macOS.
_STACK_BYTES = 8 << 20  # What a main thread has. The default of musl is 128 KB, and kernels keep buffers there.


def usable_cpus() -> int:
    """The CPUs that the affinity allows, which a new thread inherits."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def nanoseconds(f: Function) -> Val:
    """A reading of the monotonic clock."""
    reading = Buffer.on_stack(f, I64, [2])
    f.call(I32, "clock_gettime", f.literal(I32, time.CLOCK_MONOTONIC), reading.pointer)
    return reading.load(0) * 10**9 + reading.load(1)


def yield_cpu(f: Function) -> None:
    f.call(I32, "sched_yield")


def start_thread(f: Function, routine: str, argument: Val) -> Val:
    """Run a function of this module on a thread that nobody will join. Returns whether it started."""
    attributes, thread = f.allocate(_OPAQUE_BYTES), Buffer.on_stack(f, POINTER, [1])
    f.call(I32, "pthread_attr_init", attributes)
    f.call(I32, "pthread_attr_setstacksize", attributes, f.value(_STACK_BYTES))
    error: Val = f.call(I32, "pthread_create", thread.pointer, attributes, Val(f, POINTER, f"@{routine}"), argument)
    f.call(I32, "pthread_attr_destroy", attributes)
    with f.when(error.equals(0)):
        f.call(I32, "pthread_detach", thread.load(0))
    return error.equals(0)


class Condition:
    """A mutex with its condition variable."""

    BYTES = 2 * _OPAQUE_BYTES

    def __init__(self, pointer: Val) -> None:
        self._f = pointer.function
        self._mutex, self._condition = map(Buffer.of(pointer, U8, [2, _OPAQUE_BYTES]).address, (0, 1))

    def initialize(self) -> None:
        self._f.call(I32, "pthread_mutex_init", self._mutex, self._f.literal(POINTER, 0))
        self._f.call(I32, "pthread_cond_init", self._condition, self._f.literal(POINTER, 0))

    def lock(self) -> None:
        self._f.call(I32, "pthread_mutex_lock", self._mutex)

    def try_lock(self) -> Val:
        return self._f.call(I32, "pthread_mutex_trylock", self._mutex).equals(0)

    def unlock(self) -> None:
        self._f.call(I32, "pthread_mutex_unlock", self._mutex)

    def wait(self) -> None:
        self._f.call(I32, "pthread_cond_wait", self._condition, self._mutex)

    def signal(self) -> None:
        self._f.call(I32, "pthread_cond_signal", self._condition)
