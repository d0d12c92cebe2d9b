"""What is in a model, and what zeropoint can do with it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from zeropoint.errors import Error, InvalidModel, UnsupportedModel, UnsupportedParts, located
from zeropoint.frontends.files import ModelSource, model_bytes, read
from zeropoint.frontends.tflite import parse
from zeropoint.frontends.tflite.model import OperatorRecord, TensorRecord
from zeropoint.ir import Shape
from zeropoint.runtime.options import Options
from zeropoint.runtime.session import Session


@dataclass(frozen=True)
class TensorDescription:
    index: int
    name: str
    dtype: str
    shape: Shape
    signature: Shape
    """The shape with -1 where the caller may choose the size."""
    quantization: str | None
    """Either per-tensor or per-channel. Only the first has a `scale` and a `zero_point`."""
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True)
class OperatorDescription:
    index: int
    name: str
    outputs: list[TensorDescription]
    weights: TensorDescription | None
    """Of the constant inputs with quantized or float values, the one of highest rank."""
    macs: int | None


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
    """The fields that are None are unknown because of the obstacles."""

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


def describe(model: ModelSource, options: Options, arithmetic: str | None = None) -> Description:
    """Describe the main graph as the file stores it. Only a file that cannot be parsed at all is refused."""
    data, source = model_bytes(model)
    with located(source):
        subgraphs = parse(data)
    main = subgraphs[0]
    graph = session = None
    refusals: Sequence[Error] = []
    try:
        graph = read(data, arithmetic)
        session = Session(graph, options)
    except (UnsupportedModel, InvalidModel) as error:
        refusals = error.parts if isinstance(error, UnsupportedParts) else [error]

    macs: Counter[int] = Counter()
    for node in graph.nodes if graph else ():
        macs[node.origin.index] += node.macs
    return Description(
        model=source,
        file_bytes=len(data),
        subgraphs=len(subgraphs),
        inputs=list(map(_tensor, main.inputs)),
        outputs=list(map(_tensor, main.outputs)),
        operators=[_operator(record, macs[record.origin.index] if graph else None) for record in main.operators],
        operator_counts=dict(Counter(record.origin.name for record in main.operators).most_common()),
        macs=graph.macs if graph else None,
        arena_bytes=session.arena_bytes if session else None,
        reference_operators=sorted(origin.index for origin in session.reference_operators) if session else None,
        unsupported=_grouped(refusals, main.operators),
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


def _grouped(refusals: Sequence[Error], operators: Sequence[OperatorRecord]) -> list[Obstacle]:
    origins = {str(record.origin): record.origin for record in operators}
    groups: defaultdict[tuple[str, str, str | None, bool], list[int]] = defaultdict(list)
    for error in refusals:
        origin = origins.get(error.places[0]) if error.places else None
        place = origin.name if origin else ", ".join(error.places)
        groups[place, error.cause, error.hint, isinstance(error, InvalidModel)] += [origin.index] if origin else []
    return [Obstacle(place, indices, cause, hint, invalid) for (place, cause, hint, invalid), indices in groups.items()]
