"""Multiplying an integer by a real number: the step on which quantized runtimes disagree."""

import enum
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from zeropoint.arithmetic.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    high_multiply,
    round_away,
    shift_right_away,
    shift_right_up,
    split_multiplier,
    wrap_int32,
)
from zeropoint.arithmetic.quantization import Activation, Element
from zeropoint.errors import UnsupportedModel


class Rounding(enum.Enum):
    """How x * real becomes an integer."""

    DOUBLE = "double"
    """gemmlowp: a fixed-point product whose ties go up, then a shift whose ties go away from zero."""
    SINGLE = "single"
    """The exact fixed-point product, rounded once. Ties go up."""
    FLOAT64 = "float64"
    """A float64 product. Ties go away from zero."""
    FLOAT32 = "float32"
    """A float32 product. Ties go to even."""


@dataclass(frozen=True, eq=False)
class Rescale:
    """x -> round(x * real) on 32-bit integers. Parameters are scalars, or lie along the last axis of x.

    The fixed-point rules use real = multiplier * 2^(shift - 31).
    """

    rounding: Rounding
    real: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, real: ArrayLike, rounding: Rounding) -> Self:
        real = np.asarray(real, np.float64)
        if not (real < 2.0**30).all():
            raise UnsupportedModel(f"the scales give a multiplier of {real.max():.6g}, and the limit is 2^30")
        if rounding is Rounding.FLOAT32:
            real = real.astype(np.float32).astype(np.float64)
        return cls(rounding, real, *split_multiplier(real))

    @classmethod
    def of_product(cls, a: ArrayLike, b: ArrayLike, output: float, rounding: Rounding) -> Self:
        """The rescale from a product of values with scales a and b to the output's scale.

        Converters give a dead branch an output scale near 0, so this takes multipliers beyond the usual limit. The
        float rules then saturate, and DOUBLE takes its shift modulo 32, as compiled code on x86-64 does.
        """
        precision = np.float32 if rounding is Rounding.FLOAT32 else np.float64
        with np.errstate(over="ignore"):
            real = np.asarray(np.asarray(a, precision) * np.asarray(b, precision) / precision(output), np.float64)
        if rounding is Rounding.SINGLE or not np.isfinite(real).all():
            return cls.of(real, rounding)
        multiplier, shift = split_multiplier(real)
        return cls(rounding, real, multiplier, np.where(shift > 0, shift % 32, shift))

    @classmethod
    def fixed(cls, multiplier: ArrayLike, shift: ArrayLike, rounding: Rounding) -> Self:
        multiplier, shift = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
        return cls(rounding, np.asarray(multiplier * 2.0 ** (shift - 31)), multiplier, shift)

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Apply the rule. Beyond 32 bits the fixed-point rules wrap, as C does, and the float rules saturate."""
        x = np.asarray(x, np.int64)
        match self.rounding:
            case Rounding.DOUBLE:
                if (self.shift > 0).any():
                    x = wrap_int32(x << np.maximum(self.shift, 0))
                return shift_right_away(high_multiply(x, self.multiplier), np.maximum(-self.shift, 0))
            case Rounding.SINGLE:
                return wrap_int32(shift_right_up(x * self.multiplier, 31 - self.shift))
            case Rounding.FLOAT64:
                rounded = round_away(x * self.real)
            case Rounding.FLOAT32:
                rounded = np.rint(x.astype(np.float32) * self.real.astype(np.float32)).astype(np.float64)
        return np.clip(rounded, INT32_MIN, INT32_MAX).astype(np.int64)

    def channels(self, index: np.ndarray | slice) -> Self:
        """The rescale of some channels."""
        if self.real.size == 1:
            return self
        return type(self)(self.rounding, self.real[index], self.multiplier[index], self.shift[index])


@dataclass(frozen=True, eq=False)
class Requantizer:
    """accumulator -> clamp(rescale(accumulator) + zero point): how most quantized ops end."""

    rescale: Rescale
    output: Element
    activation: Activation = Activation.NONE

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = self.activation.bounds(self.output)
        return int(low), int(high)

    def __call__(self, accumulator: ArrayLike) -> np.ndarray:
        scaled = self.rescale(wrap_int32(accumulator))
        return self.activation.clamp(scaled + self.output.zero_point, self.output)
