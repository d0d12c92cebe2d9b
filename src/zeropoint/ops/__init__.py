"""The ops. Each is one class with its attributes, its type rule (`infer`) and its definition (`reference`)."""

from zeropoint.ops.binary import Add, Divide, FloorDivide, Multiply, Subtract
from zeropoint.ops.contraction import Conv2D, FullyConnected, TransposeConv2D
from zeropoint.ops.conversion import Cast, Dequantize, Quantize, Requantize, RequantizeInFloat
from zeropoint.ops.movement import Concatenate, GatherNd, MirrorPad, Pad, Reinterpret, Reshape, Slice, Transpose
from zeropoint.ops.pooling import AveragePool2D, MaxPool2D
from zeropoint.ops.reduction import ArgMax, Mean
from zeropoint.ops.resize import ResizeBilinear, ResizeNearest
from zeropoint.ops.softmax import Softmax
from zeropoint.ops.unary import Logistic, Sqrt
from zeropoint.ops.window import same_padding

__all__ = [
    "Add",
    "ArgMax",
    "AveragePool2D",
    "Cast",
    "Concatenate",
    "Conv2D",
    "Dequantize",
    "Divide",
    "FloorDivide",
    "FullyConnected",
    "GatherNd",
    "Logistic",
    "MaxPool2D",
    "Mean",
    "MirrorPad",
    "Multiply",
    "Pad",
    "Quantize",
    "Reinterpret",
    "Requantize",
    "RequantizeInFloat",
    "Reshape",
    "ResizeBilinear",
    "ResizeNearest",
    "Slice",
    "Softmax",
    "Sqrt",
    "Subtract",
    "Transpose",
    "TransposeConv2D",
    "same_padding",
]
