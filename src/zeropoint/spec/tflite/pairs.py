"""Which NNAPI operation is which .tflite operator. NNAPI's operands go by their roles in its signatures."""

from typing import NamedTuple


class Pair(NamedTuple):
    operation: str
    operator: str
    inputs: tuple[str, ...]
    """The role of each of the operator's inputs. The operation's other inputs are the operator's options."""


# An operator's name follows a slash where it is not the operation's. The first pair with a name is the one to use.
_BY_INPUTS = {
    "input": """ABS AVERAGE_POOL_2D CAST CONCATENATION DEPTH_TO_SPACE DEQUANTIZE ELU EXP FLOOR HARD_SWISH
        L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX MAX_POOL_2D NEG
        PACK QUANTIZE RELU RELU1/RELU_N1_TO_1 RELU6 RSQRT SIN SOFTMAX SPACE_TO_DEPTH SQRT SQUEEZE TANH""",
    "first second": """ADD BATCH_MATMUL DIV EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM
        MINIMUM MUL NOT_EQUAL POW SUB""",
    "input filter bias": "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED GROUPED_CONV_2D/CONV_2D",
    "shape filter input bias": "TRANSPOSE_CONV_2D/TRANSPOSE_CONV",
    "input axes": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_SUM/SUM",
    "input axis": "ARGMAX/ARG_MAX ARGMIN/ARG_MIN EXPAND_DIMS REVERSE/REVERSE_V2",
    "input size": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
    "input paddings": "MIRROR_PAD PAD",
    "input paddings value": "PAD_V2/PADV2",
    "input alpha": "PRELU",
    "input shape": "RESHAPE",
    "input permutation": "TRANSPOSE",
    "input multiples": "TILE",
    "input indices": "GATHER",
    "input k": "TOPK_V2",
    "input begin size": "SLICE",
    "input begin end strides": "STRIDED_SLICE",
    "input block paddings": "SPACE_TO_BATCH_ND",
    "input block crops": "BATCH_TO_SPACE_ND",
    "axis input": "SPLIT",
    "shape value": "FILL",
    "lookups values": "EMBEDDING_LOOKUP",
    "condition first second": "SELECT",
}
PAIRS = [
    Pair(name.partition("/")[0], name.rpartition("/")[2], tuple(inputs.split()))
    for inputs, names in _BY_INPUTS.items()
    for name in names.split()
]

OPTIONS = {
    "adjoint_first": "adj_x",
    "adjoint_second": "adj_y",
    "axes": "squeeze_dims",
    "block": "block_size",
    "count": "num_splits",
    "multiplier": "depth_multiplier",
    "shrink_mask": "shrink_axis_mask",
} | {f"{name}_{side}": f"{name}_{side[0]}" for name in ("dilation", "filter", "stride") for side in ("height", "width")}
"""The option of each role that has another name."""

IMPLIED = {"nchw": False, "axis": -1, "alpha": 1.0, "beta": 1.0}
"""What an operator without such an option takes these operands to be."""
