"""What kernels may ask of an instruction set, each primitive with its definition in plain IR."""

import enum
from dataclasses import dataclass

import numpy as np

from zeropoint.codegen.dsl import I8, I16, I32, U8, U16, Type, Val, concatenate

BLOCK_BITS = 128
"""Wide vectors interleave and pack within blocks of this size, since crossing them is slow."""


class Dot(enum.Enum):
    """How one 32-bit lane multiplies a group of inputs by a group of weights and adds them to its sum."""

    FLOAT = ("float32", "float32")
    WORDS = ("int16", "int16")
    BYTES = ("uint8", "int8")
    BYTE_PAIRS = ("uint8", "int8", "saturating")
    """As BYTES, but each half of the group saturates at 16 bits. The weights must rule that out."""

    @property
    def input(self) -> np.dtype:
        return np.dtype(self.value[0])

    @property
    def weights(self) -> np.dtype:
        return np.dtype(self.value[1])

    @property
    def group(self) -> int:
        return 4 // self.input.itemsize


def _sum_neighbours(x: Val) -> Val:
    return x.shuffle(range(0, x.lanes, 2)) + x.shuffle(range(1, x.lanes, 2))


@dataclass(frozen=True, eq=False)
class Target:
    """A subclass overrides primitives with intrinsics that give the same bits."""

    name: str
    vector_bits: int
    registers: int
    dots: dict[Dot, int]
    """The forms of dot product worth using, and the instructions that each takes."""
    has_fma: bool = False
    features: tuple[str, ...] = ()
    """What the CPU must have, in LLVM's spelling."""
    tune: str = "generic"

    @property
    def lanes(self) -> int:
        """The 32-bit lanes of a vector."""
        return self.vector_bits // 32

    def lanes_of(self, element: Type) -> int:
        return self.vector_bits // element.bits

    def emulated(self, features: tuple[str, ...] = ()) -> "Target":
        """The same widths, tiles and layouts over the portable primitives, for a CPU with the given features."""
        return Target(f"{self.name}-emulated", self.vector_bits, self.registers, self.dots, self.has_fma, features)

    def dot(self, form: Dot, total: Val, x: Val, weights: Val) -> Val:
        """Add to each lane of `total` the products of the group of x and the group of weights in that lane."""
        if form is Dot.FLOAT:
            return self.multiply_add(x, weights, total)
        if form is Dot.WORDS:
            return self._dot_words(total, x.view(I16), weights.view(I16))
        dot = self._dot_bytes if form is Dot.BYTES else self._dot_byte_pairs
        return dot(total, x.view(U8), weights.view(I8))

    def _dot_words(self, total: Val, x: Val, weights: Val) -> Val:
        return total + _sum_neighbours(x.to(I32) * weights.to(I32))

    def _dot_bytes(self, total: Val, x: Val, weights: Val) -> Val:
        return total + _sum_neighbours(_sum_neighbours(x.to(I32) * weights.to(I32)))

    def _dot_byte_pairs(self, total: Val, x: Val, weights: Val) -> Val:
        return total + _sum_neighbours(_sum_neighbours(x.to(I32) * weights.to(I32)).clamp(-32768, 32767))

    def multiply_add(self, a: Val, b: Val | float, c: Val | float) -> Val:
        """a * b + c: rounded once if the target `has_fma`, and otherwise twice."""
        return a.apply("fma", b, c) if self.has_fma else a * b + c

    def with_sign_of(self, magnitude: Val, sign: Val) -> Val:
        """magnitude * sign(sign), on int32. Where `sign` is 0, the magnitude must be too."""
        return (sign < 0).select(-magnitude, magnitude)

    def pack(self, a: Val, b: Val) -> Val:
        """Saturate int32 to int16, or int16 to uint8. Each block of the result is a block of a, then one of b."""
        narrow, low, high = (I16, -32768, 32767) if a.type.bits == 32 else (U8, 0, 255)
        return concatenate([a, b]).shuffle(pack_order(a.type)).clamp(low, high).to(narrow)

    def pack_unsigned(self, a: Val, b: Val) -> Val:
        """Like `pack`, from int32 to uint16."""
        return concatenate([a, b]).shuffle(pack_order(a.type)).clamp(0, 65535).to(U16)

    def interleave(self, a: Val, b: Val) -> tuple[Val, Val]:
        """Alternate the lanes of a and b: first those in the low half of each block, then those in the high."""
        block = min(BLOCK_BITS // a.type.bits, a.lanes)
        lanes = np.arange(a.lanes).reshape(-1, 2, block // 2)
        low, high = (
            a.shuffle(np.stack([half, half + a.lanes], -1).ravel().tolist(), b) for half in lanes.swapaxes(0, 1)
        )
        return low, high


def pack_order(source: Type, vectors: int = 2) -> list[int]:
    """For each lane of the packed result, its position in the concatenation of the source vectors."""
    block = min(BLOCK_BITS // source.bits, source.lanes)
    return np.arange(vectors * source.lanes).reshape(vectors, -1, block).swapaxes(0, 1).ravel().tolist()


GENERIC = Target("generic", 128, 16, {Dot.FLOAT: 2, Dot.WORDS: 2})
