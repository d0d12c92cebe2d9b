"""Memory that threads share."""

from zeropoint.codegen.dsl.types import I32, I64
from zeropoint.codegen.dsl.values import Val


class Atomic:
    """An aligned int32. What was written before a store is visible after a load that sees it."""

    def __init__(self, pointer: Val) -> None:
        self._f, self._pointer = pointer.function, pointer

    def holds(self, value: int) -> Val:
        return self._f.assign(I32, f"load atomic i32, {self._pointer} acquire, align 4").equals(value)

    def store(self, value: int) -> None:
        self._f.emit(f"store atomic i32 {value}, {self._pointer} release, align 4")

    def change(self, old: int, new: int) -> Val:
        """Replace `old` by `new`, and return whether it was there."""
        pair = self._f.assign(I64, f"cmpxchg {self._pointer}, i32 {old}, i32 {new} acq_rel acquire")
        return self._f.assign(I32, f"extractvalue {{i32, i1}} {pair.name}, 0").equals(old)
