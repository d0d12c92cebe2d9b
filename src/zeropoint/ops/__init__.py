"""The ops. Each is one class with its attributes, its type rule (`infer`) and its definition (`reference`)."""

from zeropoint.ops.binary import Add, Divide, FloorDivide, Multiply, Subtract
from zeropoint.ops.broadcast import Broadcast
from zeropoint.ops.contraction import Conv2D, FullyConnected, TransposeConv2D
from zeropoint.ops.conversion import Cast, Dequantize, Quantize, Requantize, RequantizeInFloat
from zeropoint.ops.movement import Concatenate, GatherNd, MirrorPad, Pad, Reinterpret, Reshape, Slice, Transpose
from zeropoint.ops.pooling import AveragePool2D, MaxPool2D
from zeropoint.ops.powers import DivideBySqrt, Power
from zeropoint.ops.reduction import ArgMax, ArgMin, Mean, Product, ReduceMax, ReduceMin, Sum
from zeropoint.ops.resize import ResizeBilinear, ResizeNearest
from zeropoint.ops.scaling import DequantizeBy, QuantizeBy, RoundMode
from zeropoint.ops.selection import Compare, Maximum, Minimum, PRelu, Relation, Select
from zeropoint.ops.softmax import Softmax
from zeropoint.ops.unary import Abs, Clamp, Elu, Exp, Floor, HardSwish, Log, Logistic, Rsqrt, Sin, Sqrt, Tanh
from zeropoint.ops.window import same_padding

__all__ = [
    "Abs",
    "Add",
    "ArgMax",
    "ArgMin",
    "AveragePool2D",
    "Broadcast",
    "Cast",
    "Clamp",
    "Compare",
    "Concatenate",
    "Conv2D",
    "Dequantize",
    "DequantizeBy",
    "Divide",
    "DivideBySqrt",
    "Elu",
    "Exp",
    "Floor",
    "FloorDivide",
    "FullyConnected",
    "GatherNd",
    "HardSwish",
    "Log",
    "Logistic",
    "MaxPool2D",
    "Maximum",
    "Mean",
    "Minimum",
    "MirrorPad",
    "Multiply",
    "PRelu",
    "Pad",
    "Power",
    "Product",
    "Quantize",
    "QuantizeBy",
    "ReduceMax",
    "ReduceMin",
    "Reinterpret",
    "Relation",
    "Requantize",
    "RequantizeInFloat",
    "Reshape",
    "ResizeBilinear",
    "ResizeNearest",
    "RoundMode",
    "Rsqrt",
    "Select",
    "Sin",
    "Slice",
    "Softmax",
    "Sqrt",
    "Subtract",
    "Sum",
    "Tanh",
    "Transpose",
    "TransposeConv2D",
    "same_padding",
]
