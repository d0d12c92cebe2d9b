"""Memory for generated code."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable

import numpy as np

from zeropoint.codegen.program import ALIGNMENT

_HUGE_PAGE = 2 << 20


def aligned_bytes(size: int) -> np.ndarray:
    """Zeroed memory on a cache line. A large block asks for huge pages, which saves kernels many TLB misses."""
    if size < _HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
        raw = np.zeros(size + ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % ALIGNMENT :][:size]
    region = mmap.mmap(-1, (size // _HUGE_PAGE + 2) * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        region.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(region, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][:size]


def _address_reader() -> Callable[[np.ndarray], int]:
    """`array.ctypes.data` takes a microsecond. NumPy's C ABI keeps the same pointer right after the object's header."""
    field_at, header = ctypes.c_size_t.from_address, object.__basicsize__

    def quickly(array: np.ndarray) -> int:
        return field_at(id(array) + header).value

    probe = np.zeros(3)[1:]
    is_cpython = sys.implementation.name == "cpython"
    return quickly if is_cpython and quickly(probe) == probe.ctypes.data else lambda array: array.ctypes.data


address_of = _address_reader()
