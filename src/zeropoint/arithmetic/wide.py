"""Rescaling the 64-bit sums of layers with 16-bit activations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from zeropoint.arithmetic.fixed_point import shift_right_up, shorten_multiplier, wrap_int32
from zeropoint.arithmetic.rescale import Requantizer, Rescale, Rounding
from zeropoint.errors import UnsupportedModel


def is_fixed_point(rule: Rescale) -> bool:
    return rule.rounding not in (Rounding.FLOAT64, Rounding.FLOAT32)


def shortened(rule: Rescale) -> tuple[np.ndarray, np.ndarray]:
    """(m, s) with real = m / 2^s. The multiplier has only 15 bits, so that a 48-bit sum times it fits 64."""
    if ((rule.shift > 14) | (rule.real >= 2**14)).any():
        raise UnsupportedModel(f"the scales give a multiplier of {rule.real.max():.6g}, and the limit is 2^14")
    return shorten_multiplier(rule.multiplier), 15 - rule.shift


@dataclass(frozen=True, eq=False)
class WideRequantizer(Requantizer):
    """For an int64 accumulator. Every fixed-point rule becomes one product with `shortened`, whose ties go up."""

    def __post_init__(self) -> None:
        if is_fixed_point(self.rescale):
            shortened(self.rescale)

    def __call__(self, accumulator: ArrayLike) -> np.ndarray:
        if is_fixed_point(self.rescale):
            multiplier, shift = shortened(self.rescale)
            scaled = wrap_int32(shift_right_up(np.asarray(accumulator, np.int64) * multiplier, shift))
        else:
            scaled = self.rescale(accumulator)
        return self.activation.clamp(scaled + self.output.zero_point, self.output)
