"""The dictionaries in which LiteRT describes tensors and operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zeropoint.frontends.tflite.flatbuffer import Table
from zeropoint.frontends.tflite.model import OperatorRecord, TensorRecord
from zeropoint.frontends.tflite.packing import sparse_indices
from zeropoint.ir import Shape

_OTHER_TYPES = {"string": np.bytes_, "int4": np.int8, "int2": np.int8, "uint4": np.uint8}


def scalar_type(record: TensorRecord) -> type[np.generic]:
    return _OTHER_TYPES.get(record.dtype) or np.sctypeDict.get(record.dtype, np.object_)


def _int32(numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.asarray(numbers).astype(np.int32)


def tensor_details(record: TensorRecord, shape: Shape, one_zero_point: bool) -> dict[str, Any]:
    """With `one_zero_point`, zero points that are all alike are listed once."""
    count = record.scales.size
    zero_points = _int32(np.resize(record.zero_points, count))
    return {
        "name": record.name,
        "index": record.index,
        "shape": _int32(shape),
        "shape_signature": _int32(record.signature if -1 in record.signature else shape),
        "dtype": scalar_type(record),
        "quantization": (record.scales.item(), zero_points.item()) if count == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": record.scales.astype(np.float32),
            "zero_points": zero_points[:1] if one_zero_point and len(set(zero_points)) == 1 else zero_points,
            "quantized_dimension": record.quantized_axis if count else 0,
            "block_size": 0,
        },
        "sparsity_parameters": _sparsity(record.sparsity) if record.sparsity else {},
    }


def _sparsity(layout: Table) -> dict[str, Any]:
    def level(table: Table) -> dict[str, Any]:
        if table.scalar(0, "b") == 0:
            return {"format": 0, "dense_size": table.scalar(1, "i")}
        segments, indices = map(_int32, sparse_indices(table))
        return {"format": 1, "array_segments": segments, "array_indices": indices}

    order, blocked = (_int32(layout.vector(slot, np.int32)) for slot in (0, 1))
    return {"traversal_order": order, "block_map": blocked, "dim_metadata": list(map(level, layout.tables(2)))}


def operator_details(record: OperatorRecord) -> dict[str, Any]:
    return {
        "index": record.origin.index,
        "op_name": record.custom_name or record.origin.name,
        "inputs": _int32([x.index if x else -1 for x in record.inputs]),
        "outputs": _int32([y.index for y in record.outputs]),
        "operand_types": [scalar_type(x) for x in record.inputs if x],
        "result_types": list(map(scalar_type, record.outputs)),
    }
