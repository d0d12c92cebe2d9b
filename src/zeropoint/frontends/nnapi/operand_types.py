"""NNAPI's operand types."""

import enum

import numpy as np


class OperandType(enum.Enum):
    """The names are NNAPI's, without `ANEURALNETWORKS_`, and the values are its codes."""

    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    SUBGRAPH = 15

    @property
    def dtype(self) -> np.dtype:
        """How a value is stored."""
        return _DTYPES[self.name.removeprefix("TENSOR_")]

    @property
    def is_tensor(self) -> bool:
        return self.name.startswith("TENSOR_")

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith("TENSOR_QUANT")

    def __str__(self) -> str:
        return self.name


_DTYPES = {
    name: np.dtype(dtype)
    for dtype, names in {
        "float32": "FLOAT32",
        "float16": "FLOAT16",
        "int32": "INT32",
        "uint32": "UINT32 SUBGRAPH",
        "bool": "BOOL BOOL8",
        "uint8": "QUANT8_ASYMM",
        "int8": "QUANT8_ASYMM_SIGNED QUANT8_SYMM QUANT8_SYMM_PER_CHANNEL",
        "uint16": "QUANT16_ASYMM",
        "int16": "QUANT16_SYMM",
    }.items()
    for name in names.split()
}
