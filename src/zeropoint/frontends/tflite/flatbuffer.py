"""A FlatBuffers reader that checks every offset against the file before it follows it."""

import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zeropoint import limits
from zeropoint.errors import InvalidModel


def span(data: bytes, start: int, size: int, what: str) -> memoryview:
    """`size` bytes of the file, which must exist."""
    if start < 0 or start + size > len(data):
        raise InvalidModel(
            f"the file is truncated or damaged: {what} needs bytes {start:,} to {start + size:,}, "
            f"but the file has {len(data):,}"
        )
    return memoryview(data)[start : start + size]


@functools.cache
def _layout(code: str) -> struct.Struct:
    return struct.Struct(f"<{code}")


def _unpack(code: str, data: bytes, position: int) -> Any:
    layout = _layout(code)
    if not 0 <= position <= len(data) - layout.size:
        span(data, position, layout.size, "a field")
    return layout.unpack_from(data, position)[0]


class _Budget:
    """Any number of tables may point to one list, so a small file could otherwise take hours to read."""

    def __init__(self, file_bytes: int) -> None:
        self._left = 16 * file_bytes + (1 << 20)
        self.records = 0

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InvalidModel("the file is damaged: its lists add up to many times its size")


class Table:
    """A table whose fields are addressed by their slot numbers in the schema."""

    def __init__(self, data: bytes, reference: int = 0, budget: _Budget | None = None) -> None:
        """Open the table that the offset stored at `reference` points to. The root's is stored at 0."""
        self._data = data
        self._budget = budget or _Budget(len(data))
        self._start = reference + _unpack("I", data, reference)
        layout = self._start - _unpack("i", data, self._start)
        slots = max(_unpack("H", data, layout) - 4, 0) // 2
        self._offsets = bytes(span(data, layout + 4, 2 * slots, "a table"))
        self._budget.spend(slots // 8)

    def _position(self, slot: int) -> int | None:
        offset = int.from_bytes(self._offsets[2 * slot : 2 * slot + 2], "little")
        return self._start + offset if offset else None

    def slots(self) -> list[int]:
        """The slots that hold a value."""
        return [slot for slot in range(len(self._offsets) // 2) if self.has(slot)]

    def has(self, slot: int) -> bool:
        return self._position(slot) is not None

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        """A number, in the format that `code` has in the `struct` module."""
        position = self._position(slot)
        return default if position is None else _unpack(code, self._data, position)

    def table(self, slot: int) -> "Table | None":
        position = self._position(slot)
        return None if position is None else Table(self._data, position, self._budget)

    def _items(self, slot: int, item_bytes: int) -> tuple[int, memoryview]:
        position = self._position(slot)
        if position is None:
            return 0, memoryview(b"")
        header = position + _unpack("I", self._data, position)
        count = _unpack("I", self._data, header)
        items = span(self._data, header + 4, count * item_bytes, "a list")
        self._budget.spend(len(items))
        return header + 4, items

    def vector(self, slot: int, dtype: DTypeLike) -> np.ndarray:
        """A list of numbers, as a view of the file. An absent list is empty."""
        little = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(self._items(slot, little.itemsize)[1], little)

    def string(self, slot: int) -> str:
        return str(self._items(slot, 1)[1], "utf-8", "replace")

    def tables(self, slot: int) -> Iterator["Table"]:
        start, items = self._items(slot, 4)
        self._budget.records += len(items) // 4
        limits.check(self._budget.records, limits.RECORDS, "records or more", "the file")
        return (Table(self._data, start + offset, self._budget) for offset in range(0, len(items), 4))
