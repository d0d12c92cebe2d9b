"""onnxruntime as an oracle, with sums that never saturate."""

import os

import numpy as np

from support.needs import peer
from zeropoint.tools.speed.peers import onnxruntime_saturates

# Where each operator has its input's zero point, its weights, and their zero point.
_PRODUCTS = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (2, 3, 5)),
    **dict.fromkeys(["MatMulInteger", "ConvInteger"], (2, 1, 3)),
    "MatMulIntegerToFloat": (4, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),
    "QAttention": (6, 1, 7),
}


def onnxruntime_outputs(data, feeds, optimized=False):
    """Unless it is optimized, each node runs as it stands in the file."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if onnxruntime_saturates():
            data = _with_unsigned_weights(data)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"]).run(None, feeds)


def _with_unsigned_weights(data):
    """Add 128 to int8 weights that meet uint8 inputs, and to their zero points.

    That is all that `x64quantprecision` does, but it is a graph optimization, and is turned off with the others.
    """
    onnx = peer("onnx")
    model = onnx.load_from_string(data) if isinstance(data, bytes) else onnx.load(data)
    graph, kinds, nodes = model.graph, onnx.TensorProto, []
    types = {x.name: x.data_type for x in graph.initializer}
    types |= {x.name: x.type.tensor_type.elem_type for x in graph.input}
    for name, value in [("offset/int32", np.int32(128)), ("offset/uint8", np.uint8(128))]:
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))

    def then(kind, *inputs, **attributes):
        nodes.append(onnx.helper.make_node(kind, inputs, [f"unsigned/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def unsigned(name):
        return then("Cast", then("Add", then("Cast", name, to=kinds.INT32), "offset/int32"), to=kinds.UINT8)

    for node in graph.node:
        if node.op_type in _PRODUCTS:
            input_zero, weights, zero = _PRODUCTS[node.op_type]
            names = [*node.input, *[""] * (zero + 1 - len(node.input))]
            is_signed = [types.get(names[position]) == kinds.INT8 for position in (0, input_zero, weights)]
            if is_signed == [False, False, True]:
                names[weights] = unsigned(names[weights])
                names[zero] = unsigned(names[zero]) if names[zero] else "offset/uint8"
                node.input[:] = names
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
    return model.SerializeToString()
