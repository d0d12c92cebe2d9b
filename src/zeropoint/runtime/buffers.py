"""Memory for generated code, and running out of it."""

import contextlib
import mmap
from collections.abc import Iterator

import numpy as np

from zeropoint.codegen.program import ALIGNMENT
from zeropoint.errors import UnsupportedModel

_HUGE_PAGE = 2 << 20


def aligned_bytes(size: int) -> np.ndarray:
    """Zeroed memory on a cache line. A large block asks for huge pages, which saves kernels many TLB misses."""
    if size < _HUGE_PAGE // 8 or not hasattr(mmap, "MADV_HUGEPAGE"):
        raw = np.zeros(size + ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % ALIGNMENT :][:size]
    try:
        region = mmap.mmap(-1, (size // _HUGE_PAGE + 2) * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map {size:,} bytes") from error
    with contextlib.suppress(OSError):
        region.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(region, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][:size]


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


@contextlib.contextmanager
def enough_memory() -> Iterator[None]:
    """Turn a failed allocation into a refusal."""
    try:
        yield
    except MemoryError as error:
        raise UnsupportedModel(f"there is not enough memory{f': {error}' if str(error) else ''}") from None
