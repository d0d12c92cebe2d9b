"""A small typed vector language that emits LLVM IR as text. Python loops unroll; `with` loops run."""

from zeropoint.codegen.dsl.buffer import Buffer
from zeropoint.codegen.dsl.function import Function, Span, Variable
from zeropoint.codegen.dsl.index import Index
from zeropoint.codegen.dsl.types import BOOL, F32, F64, I8, I16, I32, I64, POINTER, U8, U16, U32, U64, Type
from zeropoint.codegen.dsl.values import Val, concatenate

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "POINTER",
    "U8",
    "U16",
    "U32",
    "U64",
    "Buffer",
    "Function",
    "Index",
    "Span",
    "Type",
    "Val",
    "Variable",
    "concatenate",
]
