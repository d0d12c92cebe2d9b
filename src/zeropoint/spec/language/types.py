"""The type of an operand as a spec writes it, and what it does to values."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from zeropoint.errors import InvalidModel
from zeropoint.spec.case import DTYPES

_SHAPE_AND_SCALE = re.compile(r"\s*(?:\{(?P<dimensions>[^{}]*)\})?\s*(?:,(?P<scale>[^,]+)(?:,(?P<zero>[^,]+))?)?")
_CLAMPS = {
    "TENSOR_QUANT8_ASYMM": (0, 255),
    "TENSOR_QUANT8_ASYMM_SIGNED": (-128, 127),
    "TENSOR_QUANT16_ASYMM": (0, 65535),
    "TENSOR_QUANT8_SYMM_PER_CHANNEL": (-127, 127),
}


class SymmPerChannelQuantParams:
    """Scales along one axis. Hidden ones (a bias's) serve to convert values, and are not part of the model."""

    def __init__(self, channelDim: int, scales: Sequence[float], hide: bool = False) -> None:
        self.channelDim = operator.index(channelDim)
        self.scales = tuple(map(float, scales))
        self.hide = hide


@dataclass(frozen=True)
class DeclaredType:
    name: str
    dimensions: tuple[int, ...] = ()
    scale: float = 0.0
    zero_point: int = 0
    channels: SymmPerChannelQuantParams | None = None

    def __post_init__(self) -> None:
        if self.name not in DTYPES:
            raise InvalidModel(f"there is no operand type {self.name!r}", f"choose from: {', '.join(DTYPES)}")
        if min(self.dimensions, default=0) < 0:
            raise InvalidModel(f"shape {list(self.dimensions)} has a negative dimension")
        if not isinstance(self.channels, SymmPerChannelQuantParams | None):
            raise InvalidModel(f"expected SymmPerChannelQuantParams, but got {self.channels!r}")

    @classmethod
    def parse(cls, head: Any, tail: Any = None, channels: SymmPerChannelQuantParams | None = None) -> Self:
        """From `"TYPE", "{dimensions}, scale, zero_point"`, or from `(type, dimensions, scale, zero_point)`."""
        if isinstance(head, list | tuple) and 2 <= len(head) <= 4:  # Published specs pass a stray `tail` with it.
            name, dimensions, *quantization = head
            plain = cls(name, tuple(map(operator.index, dimensions)))
            return replace(plain.converted(name, *quantization), channels=channels)
        if not (isinstance(head, str) and isinstance(tail, str)):
            raise InvalidModel('a type is two strings, as in "TENSOR_INT32", "{2}", or a tuple: ("TENSOR_INT32", [2])')
        try:
            if not (match := _SHAPE_AND_SCALE.fullmatch(tail)):
                raise ValueError
            sizes = (match["dimensions"] or "").strip().removesuffix(",")
            shape = tuple(map(int, sizes.split(","))) if sizes else ()
            scale, zero_point = float((match["scale"] or "0").strip().removesuffix("f")), int(match["zero"] or 0)
        except ValueError:
            raise InvalidModel(f"cannot read the type {tail!r}", 'write it like "{1, 2}, 0.5f, 128"') from None
        return cls(head, shape, scale, zero_point, channels)

    def converted(
        self, name: str, scale: float = 0.0, zero_point: int = 0, channels: SymmPerChannelQuantParams | None = None
    ) -> Self:
        """Another type of the same shape."""
        if zero_point != int(zero_point):
            raise InvalidModel(f"a zero point must be a whole number, not {zero_point}")
        return replace(self, name=name, scale=float(scale), zero_point=int(zero_point), channels=channels)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self.name]

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    def dequantize(self, values: np.ndarray) -> np.ndarray:
        real = (values.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale or 1)
        return (real * self._channel_scales()).astype(np.float32) if self.channels else real

    def quantize(self, real: np.ndarray) -> np.ndarray:
        """The zero point is added before rounding, so its parity decides which way a tie goes."""
        steps = real / real.dtype.type(self.scale or 1)
        if self.channels:
            steps = steps / self._channel_scales()
        steps = steps + steps.dtype.type(self.zero_point)
        if self.dtype.kind == "f":
            return steps
        return np.clip(np.rint(steps), *_CLAMPS.get(self.name, (-np.inf, np.inf))).astype(np.float64)

    def store(self, values: np.ndarray) -> bytes:
        """Fractions are dropped for an integer type, and a float16 is rounded to float32 first."""
        if self.dtype.kind == "f":
            return values.astype(np.float32).astype(self.dtype).tobytes()
        if self.dtype.kind != "b":
            values, limits = np.trunc(values), np.iinfo(self.dtype)
            if not (inside := (values >= limits.min) & (values <= limits.max)).all():
                raise InvalidModel(f"{values[~inside][0]:.0f} is outside {self.name}, {limits.min} to {limits.max}")
        return values.astype(self.dtype).tobytes()

    def _channel_scales(self) -> np.ndarray:
        """The float64 scale of every element, flat."""
        assert self.channels is not None
        axis, scales = self.channels.channelDim, self.channels.scales
        if not 0 <= axis < len(self.dimensions) or self.dimensions[axis] != len(scales):
            raise InvalidModel(f"{len(scales)} scales along axis {axis} do not fit shape {list(self.dimensions)}")
        along_axis = np.reshape(scales, (-1,) + (1,) * (len(self.dimensions) - 1 - axis))
        return np.broadcast_to(along_axis, self.dimensions).ravel()

    def __str__(self) -> str:
        return f"{self.name}{list(self.dimensions)}"
