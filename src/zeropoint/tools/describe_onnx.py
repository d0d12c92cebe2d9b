"""What is in an ONNX model. The file need not store the types of results, so they come from its graph."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from zeropoint.errors import Error, InvalidModel, UnsupportedModel, UnsupportedParts, located
from zeropoint.frontends.files import ModelSource, model_bytes, path_of, read
from zeropoint.frontends.onnx import parse
from zeropoint.frontends.onnx.model import Port, dtype_of
from zeropoint.ir import Value
from zeropoint.runtime.options import Options
from zeropoint.runtime.session import Session
from zeropoint.tools.describe import Description, OperatorDescription, TensorDescription, grouped


def describe_onnx(model: ModelSource, options: Options, arithmetic: str | None) -> Description:
    data, source = model_bytes(model)
    with located(source):
        main = parse(data, path_of(model)).graph
    graph = session = None
    refusals: Sequence[Error] = []
    try:
        graph = read(model, arithmetic)
        session = Session(graph, options)
    except (UnsupportedModel, InvalidModel) as error:
        error.places = error.places[bool(source) :]
        refusals = error.parts if isinstance(error, UnsupportedParts) else [error]

    known: dict[int | str, Value] = {}
    if graph:
        known.update([*zip(graph.output_names, graph.outputs, strict=True), *graph.traced.items()])
    macs: Counter[int] = Counter()
    weights = {}
    for node in graph.nodes if graph else ():
        macs[node.origin.index] += node.macs
        if node.macs and node.inputs[1].data is not None:
            weights[node.origin.index] = _tensor(node.inputs[1].name, node.inputs[1])
    operators = [
        OperatorDescription(
            node.origin.index,
            node.origin.name,
            [_tensor(name, known[name]) for name in node.outputs if name in known],
            weights.get(node.origin.index),
            macs[node.origin.index] if graph else None,
        )
        for node in main.nodes
    ]
    return Description(
        model=source,
        file_bytes=len(data),
        subgraphs=1,
        inputs=[_port(port, known.get(port.name)) for port in main.inputs],
        outputs=[_port(port, known.get(port.name)) for port in main.outputs],
        operators=operators,
        operator_counts=dict(Counter(operator.name for operator in operators).most_common()),
        macs=graph.macs if graph else None,
        arena_bytes=session.arena_bytes if session else None,
        reference_operators=sorted(origin.index for origin in session.reference_operators) if session else None,
        unsupported=grouped(refusals, [node.origin for node in main.nodes]),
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
