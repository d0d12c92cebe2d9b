"""What is in a model, and what zeropoint can do with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from zeropoint.errors import Error, InvalidModel, UnsupportedModel, UnsupportedParts, located
from zeropoint.frontends.files import ModelSource, model_bytes, read
from zeropoint.frontends.program import staging_causes
from zeropoint.frontends.tflite import is_tflite, parse
from zeropoint.frontends.tflite.metadata import Metadata, read_metadata
from zeropoint.frontends.tflite.model import OperatorRecord, TensorRecord, signatures
from zeropoint.ir import Origin, Shape
from zeropoint.runtime.options import Options
from zeropoint.runtime.session import Session


@dataclass(frozen=True)
class TensorDescription:
    index: int | None
    """None in ONNX, whose tensors go by name."""
    name: str
    dtype: str
    shape: Shape
    signature: Shape
    """The shape with -1 where the caller may choose the size."""
    quantization: str | None
    """Either per-tensor or per-channel. Only the first has a `scale` and a `zero_point`."""
    scale: float | None
    zero_point: int | None
    symbols: tuple[str, ...] = ()
    """The names that an ONNX model gives the dimensions of any size."""


@dataclass(frozen=True)
class OperatorDescription:
    index: int
    name: str
    outputs: list[TensorDescription]
    weights: TensorDescription | None
    """Of the constant inputs with quantized or float values, the one of highest rank."""
    macs: int | None


@dataclass(frozen=True)
class SignatureDescription:
    subgraph: int
    inputs: dict[str, TensorDescription]
    outputs: dict[str, TensorDescription]


@dataclass(frozen=True)
class StateDescription:
    name: str
    dtype: str
    shape: Shape


@dataclass(frozen=True)
class Obstacle:
    """One reason why a model cannot be loaded, with all the operators of one kind that it applies to."""

    place: str
    operators: list[int]
    cause: str
    hint: str | None
    invalid: bool
    """Whether the model breaks its format's rules, rather than being unsupported."""


@dataclass(frozen=True)
class Description:
    """The fields that are None are unknown because of the obstacles, or until the model runs."""

    model: str
    file_bytes: int
    subgraphs: int
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]
    operators: list[OperatorDescription]
    operator_counts: dict[str, int]
    macs: int | None
    arena_bytes: int | None
    reference_operators: list[int] | None
    unsupported: list[Obstacle]
    signatures: dict[str, SignatureDescription] = field(default_factory=dict)
    state: list[StateDescription] = field(default_factory=list)
    staged_at: list[int] | None = None
    """If the model is not one static graph: the operators whose shapes or control flow depend on the data."""
    metadata: Metadata | None = None
    metadata_error: str | None = None


def describe(model: ModelSource, options: Options, arithmetic: str | None = None) -> Description:
    """Describe the main graph as the file stores it. Only a file that cannot be parsed at all is refused."""
    data, source = model_bytes(model)
    if not is_tflite(data):
        from zeropoint.tools.describe_onnx import describe_onnx  # It builds on this module's records.

        return describe_onnx(model, options, arithmetic)
    with located(source):
        subgraphs = parse(data)
        entries = signatures(data, subgraphs)
    main = subgraphs[0]
    graph = session = None
    refusals: Sequence[Error] = []
    try:
        graph = read(data, arithmetic)
        session = Session(graph, options)
    except (UnsupportedModel, InvalidModel) as error:
        refusals = error.parts if isinstance(error, UnsupportedParts) else [error]

    metadata = metadata_error = None
    try:
        metadata = read_metadata(data)
    except Error as error:
        metadata_error = str(error)

    causes = staging_causes(graph) if graph else None
    static = graph if causes is None else None
    macs: Counter[int] = Counter()
    for node in static.nodes if static else ():
        macs[node.origin.index] += node.macs
    return Description(
        model=source,
        file_bytes=len(data),
        subgraphs=len(subgraphs),
        inputs=list(map(_tensor, main.inputs)),
        outputs=list(map(_tensor, main.outputs)),
        operators=[_operator(record, macs[record.origin.index] if static else None) for record in main.operators],
        operator_counts=dict(Counter(record.origin.name for record in main.operators).most_common()),
        macs=static.macs if static else None,
        arena_bytes=session.arena_bytes if session and static else None,
        reference_operators=sorted(origin.index for origin in session.reference_operators)
        if session and static
        else None,
        unsupported=grouped(refusals, [record.origin for record in main.operators]),
        signatures={
            key: SignatureDescription(
                s.subgraph, *({name: _tensor(x) for name, x in ends.items()} for ends in (s.inputs, s.outputs))
            )
            for key, s in entries.items()
        },
        state=[StateDescription(v.name, v.initial.dtype.name, v.initial.shape) for v in (graph.state if graph else ())],
        staged_at=None if causes is None else [origin.index for origin in causes],
        metadata=metadata,
        metadata_error=metadata_error,
    )


def _is_quantized(record: TensorRecord) -> bool:
    return "int" in record.dtype and bool(record.scales.any())


def _tensor(record: TensorRecord) -> TensorDescription:
    """Records are described as they stand, since they may not make a valid type."""
    kind = scale = zero_point = None
    if _is_quantized(record) and record.scales.size > 1:
        kind = "per-channel"
    elif _is_quantized(record):
        kind, scale, zero_point = "per-tensor", record.scales.item(), next(iter(record.zero_points.tolist()), None)
    return TensorDescription(
        record.index, record.name, record.dtype, record.shape, record.signature, kind, scale, zero_point
    )


def _operator(record: OperatorRecord, macs: int | None) -> OperatorDescription:
    constants = [x for x in record.inputs if x and x.data is not None and (_is_quantized(x) or "float" in x.dtype)]
    weights = max(constants, key=lambda x: len(x.shape), default=None)
    outputs = list(map(_tensor, record.outputs))
    origin = record.origin
    return OperatorDescription(origin.index, origin.name, outputs, _tensor(weights) if weights else None, macs)


def grouped(refusals: Sequence[Error], operators: Sequence[Origin]) -> list[Obstacle]:
    origins = {str(origin): origin for origin in operators}
    groups: defaultdict[tuple[str, str, str | None, bool], list[int]] = defaultdict(list)
    for error in refusals:
        origin = origins.get(error.places[0]) if error.places else None
        place = ", ".join([origin.name, *error.places[1:]] if origin else error.places)
        groups[place, error.cause, error.hint, isinstance(error, InvalidModel)] += [origin.index] if origin else []
    return [Obstacle(place, indices, cause, hint, invalid) for (place, cause, hint, invalid), indices in groups.items()]
