"""What a .tflite file says of itself."""

from collections.abc import Mapping

from zeropoint.errors import Error, located
from zeropoint.frontends.tflite import parse
from zeropoint.frontends.tflite.metadata import read_metadata
from zeropoint.frontends.tflite.model import OperatorRecord, TensorRecord, signatures
from zeropoint.tools.inspection.records import Description, OperatorDescription, SignatureDescription, TensorDescription


def describe_tflite(data: bytes, source: str) -> Description:
    with located(source):
        subgraphs = parse(data)
        entries = signatures(data, subgraphs)
    try:
        metadata, metadata_error = read_metadata(data), None
    except Error as error:
        metadata, metadata_error = None, str(error)
    main = subgraphs[0]
    return Description(
        model=source,
        file_bytes=len(data),
        subgraphs=len(subgraphs),
        inputs=list(map(_tensor, main.inputs)),
        outputs=list(map(_tensor, main.outputs)),
        operators=list(map(_operator, main.operators)),
        signatures={
            key: SignatureDescription(entry.subgraph, _by_name(entry.inputs), _by_name(entry.outputs))
            for key, entry in entries.items()
        },
        metadata=metadata,
        metadata_error=metadata_error,
    )


def _by_name(records: Mapping[str, TensorRecord]) -> dict[str, TensorDescription]:
    return {name: _tensor(record) for name, record in records.items()}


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


def _operator(record: OperatorRecord) -> OperatorDescription:
    constants = [x for x in record.inputs if x and x.data is not None and (_is_quantized(x) or "float" in x.dtype)]
    weights = max(constants, key=lambda x: len(x.shape), default=None)
    outputs = list(map(_tensor, record.outputs))
    origin = record.origin
    return OperatorDescription(origin.index, origin.name, outputs, _tensor(weights) if weights else None)
