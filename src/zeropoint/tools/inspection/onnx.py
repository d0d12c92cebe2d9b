"""What an ONNX file says of itself. It need not store the types of results, so they come from its graph."""

import dataclasses
from contextlib import suppress

from zeropoint.errors import UnsupportedModel
from zeropoint.frontends.onnx.model import Port, Subgraph, dtype_of
from zeropoint.ir import Graph, Value
from zeropoint.tools.inspection.records import Description, OperatorDescription, TensorDescription


def describe_onnx(main: Subgraph, graph: Graph | None, source: str, file_bytes: int) -> Description:
    known: dict[int | str, Value] = {}
    if graph:
        known.update([*zip(graph.output_names, graph.outputs, strict=True), *graph.traced.items()])
    weights = {
        node.origin.index: _tensor(node.inputs[1].name, node.inputs[1])
        for node in (graph.nodes if graph else ())
        if node.macs and node.inputs[1].data is not None
    }
    operators = [
        OperatorDescription(
            node.origin.index,
            node.origin.name,
            [_tensor(name, known[name]) for name in node.outputs if name in known],
            weights.get(node.origin.index),
        )
        for node in main.nodes
    ]
    return Description(
        model=source,
        file_bytes=file_bytes,
        subgraphs=1,
        inputs=[_port(port, known.get(port.name)) for port in main.inputs],
        outputs=[_port(port, known.get(port.name)) for port in main.outputs],
        operators=operators,
    )


def _tensor(name: str, value: Value) -> TensorDescription:
    element, kind, scale, zero_point = value.element, None, None, None
    if element.quantization and element.quantization.axis is not None:
        kind = "per-channel"
    elif element.quantization:
        kind, scale, zero_point = "per-tensor", element.scale, element.zero_point
    return TensorDescription(None, name, element.dtype.name, value.shape, value.shape, kind, scale, zero_point)


def _port(port: Port, value: Value | None) -> TensorDescription:
    signature = tuple(size if isinstance(size, int) else -1 for size in port.dimensions or ())
    symbols = tuple(size for size in port.dimensions or () if isinstance(size, str))
    if value:
        signature = value.shape if port.dimensions is None else signature
        return dataclasses.replace(_tensor(port.name, value), signature=signature, symbols=symbols)
    dtype = "unsupported"
    with suppress(UnsupportedModel):
        dtype = dtype_of(port.code).name
    return TensorDescription(None, port.name, dtype, signature, signature, None, None, None, symbols)
