"""The kernel families, each written once for all targets. Importing a module registers its ops."""

from zeropoint.codegen.kernels import (  # noqa: F401
    convolution,
    copy,
    elementwise,
    gather,
    lookup,
    pad,
    pool,
    reduce,
    resize,
    softmax,
)
from zeropoint.codegen.kernels.copy import recode

__all__ = ["recode"]
