"""The kernel families, each written once for all targets. Importing a module registers its ops."""

from zeropoint.codegen.kernels import (  # noqa: F401
    binary,
    conversion,
    convolution,
    copy,
    gather,
    lookup,
    matmul,
    pad,
    pool,
    rearrange,
    reduce,
    resize,
    selection,
    softmax,
    transposed,
    unary,
)
from zeropoint.codegen.kernels.copy import recode

__all__ = ["recode"]
