"""The types of the DSL. Unlike LLVM's, they carry signedness."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class Type(NamedTuple):
    kind: str
    """NumPy's letter ("i", "u", "f" or "b"), or "p" for a pointer."""
    bits: int
    lanes: int = 1

    @staticmethod
    def of(dtype: DTypeLike) -> "Type":
        """The type of an array's values in memory, where a boolean is a byte and float16 or complex is its bits."""
        dtype = np.dtype(dtype)
        return Type("u" if dtype.kind in "bc" or dtype == np.float16 else dtype.kind, 8 * dtype.itemsize)

    def times(self, lanes: int) -> "Type":
        """The same element with this many lanes."""
        return Type(self.kind, self.bits, lanes)

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def llvm(self) -> str:
        if self.kind == "f":
            scalar = {32: "float", 64: "double"}[self.bits]
        else:
            scalar = "ptr" if self.kind == "p" else f"i{self.bits}"
        return scalar if self.lanes == 1 else f"<{self.lanes} x {scalar}>"

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def literal(self, number: float) -> str:
        """One element as LLVM writes it. LLVM would silently truncate an integer that does not fit."""
        if self.is_float:
            with np.errstate(over="ignore"):
                rounded = float(np.array(number).astype(f"f{self.itemsize}"))
            return f"0x{struct.pack('>d', rounded).hex().upper()}"
        low = -(1 << (self.bits - 1)) if self.kind == "i" else 0
        assert number == int(number) and low <= number < low + (1 << self.bits), f"{number} does not fit {self}"
        if self.kind == "p":
            assert number == 0, "the code holds no absolute address"
            return "null"
        return str(int(number) - (1 << self.bits) if int(number) >> (self.bits - 1) == 1 else int(number))


BOOL = Type("b", 1)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("f", 32), Type("f", 64)
POINTER = Type("p", 64)
