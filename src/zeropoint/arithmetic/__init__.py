"""Fixed point, rounding rules and quantization. Each rule is defined here, once."""

from zeropoint.arithmetic.named import ARITHMETICS, LITERT, Arithmetic, find_arithmetic
from zeropoint.arithmetic.quantization import Activation, Element, Quantization
from zeropoint.arithmetic.rescale import Requantizer, Rescale, Rounding

__all__ = [
    "ARITHMETICS",
    "LITERT",
    "Activation",
    "Arithmetic",
    "Element",
    "Quantization",
    "Requantizer",
    "Rescale",
    "Rounding",
    "find_arithmetic",
]
