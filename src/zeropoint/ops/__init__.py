"""The ops. Each is one class with its attributes, its type rule (`infer`) and its definition (`reference`).

`Scan` and `IntegerLstm` are left out, since only the formulas of the recurrent layers can put their inputs together.
"""

from zeropoint.ops.accumulation import CumulativeSum, ScatterNd
from zeropoint.ops.binary import Add, Divide, FloorDivide, FloorModulo, Multiply, Subtract
from zeropoint.ops.bits import Bitcast, BitwiseXor, ShiftRight
from zeropoint.ops.contraction import Conv2D, FullyConnected, TransposeConv2D
from zeropoint.ops.conversion import Cast, Dequantize, Quantize, Requantize, RequantizeInFloat
from zeropoint.ops.detection import ChooseBoxes, DetectBoxes, Extent, ProposeBoxes, SuppressBoxes, TransformBoxes
from zeropoint.ops.fixed_point import FixedPointHardSwish, FixedPointLogistic, FixedPointRsqrt, FixedPointTanh
from zeropoint.ops.gelu import Erf, Gelu
from zeropoint.ops.hashing import HashBits, HashtableLookup, Multinomial
from zeropoint.ops.matmul import BatchMatMul
from zeropoint.ops.movement import (
    Broadcast,
    Concatenate,
    GatherNd,
    MirrorPad,
    Pad,
    Reinterpret,
    Reshape,
    Slice,
    Transpose,
)
from zeropoint.ops.onnxruntime import AddInFloat, RationalLogistic, SoftmaxInFloat, SumPool2D
from zeropoint.ops.pooling import AveragePool2D, MaxPool2D
from zeropoint.ops.powers import Atan2, DivideBySqrt, Hypotenuse, LogOfSum, Power
from zeropoint.ops.reduction import ArgMax, ArgMin, Mean, Product, ReduceMax, ReduceMin, Sum
from zeropoint.ops.regions import RoiAlign, RoiMaxPool
from zeropoint.ops.resize import ResizeBilinear, ResizeNearest
from zeropoint.ops.scaling import DequantizeBy, QuantizeBy, RoundMode
from zeropoint.ops.selection import Compare, Maximum, Minimum, PRelu, Relation, Select
from zeropoint.ops.softmax import Softmax
from zeropoint.ops.sorting import TopK, Unique
from zeropoint.ops.sparse import Densify
from zeropoint.ops.spectral import Fourier
from zeropoint.ops.suppression import Decay, Suppression
from zeropoint.ops.unary import (
    Abs,
    Ceil,
    Clamp,
    Cos,
    Elu,
    Exp,
    Floor,
    HardSwish,
    Log,
    Logistic,
    Round,
    Rsqrt,
    Sin,
    Sqrt,
    Tanh,
)
from zeropoint.ops.window import same_padding
from zeropoint.ops.xnnpack import (
    AddRoundedOnce,
    LogisticInFloat64,
    RequantizeIn256ths,
    ResizeBilinear11Bit,
    SoftmaxByReciprocal,
    SubtractRoundedOnce,
)

__all__ = [
    "Abs",
    "Add",
    "AddInFloat",
    "AddRoundedOnce",
    "ArgMax",
    "ArgMin",
    "Atan2",
    "AveragePool2D",
    "BatchMatMul",
    "Bitcast",
    "BitwiseXor",
    "Broadcast",
    "Cast",
    "Ceil",
    "ChooseBoxes",
    "Clamp",
    "Compare",
    "Concatenate",
    "Conv2D",
    "Cos",
    "CumulativeSum",
    "Decay",
    "Densify",
    "Dequantize",
    "DequantizeBy",
    "DetectBoxes",
    "Divide",
    "DivideBySqrt",
    "Elu",
    "Erf",
    "Exp",
    "Extent",
    "FixedPointHardSwish",
    "FixedPointLogistic",
    "FixedPointRsqrt",
    "FixedPointTanh",
    "Floor",
    "FloorDivide",
    "FloorModulo",
    "Fourier",
    "FullyConnected",
    "GatherNd",
    "Gelu",
    "HardSwish",
    "HashBits",
    "HashtableLookup",
    "Hypotenuse",
    "Log",
    "LogOfSum",
    "Logistic",
    "LogisticInFloat64",
    "MaxPool2D",
    "Maximum",
    "Mean",
    "Minimum",
    "MirrorPad",
    "Multinomial",
    "Multiply",
    "PRelu",
    "Pad",
    "Power",
    "Product",
    "ProposeBoxes",
    "Quantize",
    "QuantizeBy",
    "RationalLogistic",
    "ReduceMax",
    "ReduceMin",
    "Reinterpret",
    "Relation",
    "Requantize",
    "RequantizeIn256ths",
    "RequantizeInFloat",
    "Reshape",
    "ResizeBilinear",
    "ResizeBilinear11Bit",
    "ResizeNearest",
    "RoiAlign",
    "RoiMaxPool",
    "Round",
    "RoundMode",
    "Rsqrt",
    "ScatterNd",
    "Select",
    "ShiftRight",
    "Sin",
    "Slice",
    "Softmax",
    "SoftmaxByReciprocal",
    "SoftmaxInFloat",
    "Sqrt",
    "Subtract",
    "SubtractRoundedOnce",
    "Sum",
    "SumPool2D",
    "SuppressBoxes",
    "Suppression",
    "Tanh",
    "TopK",
    "TransformBoxes",
    "Transpose",
    "TransposeConv2D",
    "Unique",
    "same_padding",
]
