"""Named arithmetics: which rounding rule a runtime uses for which op. Front ends consult them."""

from dataclasses import dataclass

from zeropoint.arithmetic.rescale import Rounding
from zeropoint.errors import InvalidInput


@dataclass(frozen=True)
class Arithmetic:
    name: str
    convolution: Rounding
    fully_connected: Rounding
    elementwise: Rounding


LITERT = Arithmetic("litert", Rounding.DOUBLE, Rounding.FLOAT64, Rounding.DOUBLE)
"""The reference kernels of LiteRT 2.4.1."""

NNAPI = Arithmetic("nnapi", Rounding.DOUBLE, Rounding.DOUBLE, Rounding.DOUBLE)
"""The CPU kernels of Android 13's Neural Networks API."""

_ARITHMETICS = {arithmetic.name: arithmetic for arithmetic in [LITERT, NNAPI]}


def find_arithmetic(name: str) -> Arithmetic:
    if name not in _ARITHMETICS:
        raise InvalidInput(f"there is no arithmetic named {name!r}", f"choose from: {', '.join(_ARITHMETICS)}")
    return _ARITHMETICS[name]
