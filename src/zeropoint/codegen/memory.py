"""Giving slots their addresses."""

from collections.abc import Iterable, Mapping

import numpy as np

from zeropoint.codegen.program import ALIGNMENT
from zeropoint.codegen.steps import Slot


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plan_arena(lifetimes: Mapping[Slot, tuple[int, int]]) -> tuple[dict[Slot, int], int]:
    """Offsets for slots that live from a first to a last stage, and the arena's size. The largest are placed first."""
    occupied: dict[int, list[tuple[int, int]]] = {}
    offsets = {}
    for slot in sorted(lifetimes, key=lambda slot: -slot.nbytes):
        first, last = lifetimes[slot]
        stages = [occupied.setdefault(stage, []) for stage in range(first, last + 1)]
        size, offset = _aligned(slot.nbytes), 0
        for start, stop in sorted({block for blocks in stages for block in blocks}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        offsets[slot] = offset
        for blocks in stages:
            assert all(stop <= offset or offset + size <= start for start, stop in blocks), "two live slots overlap"
            blocks.append((offset, offset + size))
    return offsets, max((stop for blocks in occupied.values() for _, stop in blocks), default=0)


class Constants:
    """Read-only data, laid out in the order of first use so that the hardware's prefetcher follows it."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._size = 0

    def add(self, array: np.ndarray) -> int:
        offset = self._size
        self._arrays.append(array)
        self._size += _aligned(array.nbytes)
        return offset

    def _pieces(self) -> Iterable[bytes]:
        for array in self._arrays:
            yield array.tobytes()
            yield bytes(_aligned(array.nbytes) - array.nbytes)

    def tobytes(self) -> bytes:
        return b"".join(self._pieces())
