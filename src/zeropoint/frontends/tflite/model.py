"""A .tflite file as plain records. Parsing checks the container; whether an op can run is decided later."""

from dataclasses import dataclass

import numpy as np

from zeropoint.arithmetic import Element, Quantization
from zeropoint.errors import InvalidModel, UnsupportedModel, located
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.flatbuffer import Table, span
from zeropoint.ir import Origin, Shape, TensorType

_SCHEMA_VERSION = 3
_NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, eq=False)
class TensorRecord:
    index: int
    name: str
    dtype: str
    shape: Shape
    signature: Shape
    """The shape with -1 where the caller may choose the size."""
    scales: np.ndarray
    zero_points: np.ndarray
    quantized_axis: int
    data: np.ndarray | None
    """The bytes of a constant."""
    unsupported: str | None
    """A property of the tensor that zeropoint cannot handle."""

    def __str__(self) -> str:
        return f"tensor {self.index} ({self.name!r})"

    def element(self) -> Element:
        with located(self):
            if self.unsupported:
                raise UnsupportedModel(f"{self.unsupported} are not supported")
            # Converters leave ranges on float tensors, and a scale of 0 on tensors that are not quantized.
            if self.dtype.startswith(("float", "bool")) or not self.scales.any():
                return Element(self.dtype)
            # Old converters wrote a depthwise bias with the axis of its weights.
            axis = 0 if len(self.shape) == 1 else self.quantized_axis
            return Element(self.dtype, Quantization(self.scales, self.zero_points, axis))

    def type(self) -> TensorType:
        element = self.element()
        with located(self):
            return TensorType(element, self.shape)

    def array(self) -> np.ndarray:
        """The values of a constant."""
        assert self.data is not None
        with located(self):
            if self.unsupported:
                raise UnsupportedModel(f"{self.unsupported} are not supported")
            plain = TensorType(Element(self.dtype), self.shape)
            if self.data.size != plain.nbytes:
                raise InvalidModel(f"{plain} takes {plain.nbytes:,} bytes, but its buffer has {self.data.size:,}")
        values = self.data != 0 if self.dtype == "bool" else self.data.view(plain.dtype.newbyteorder("<"))
        return values.astype(plain.dtype, copy=False).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    origin: Origin
    custom_name: str | None
    version: int
    inputs: tuple[TensorRecord | None, ...]
    """None stands for an optional input that is left out."""
    outputs: tuple[TensorRecord, ...]
    options_tag: int
    options: Table | None

    @property
    def is_custom(self) -> bool:
        return self.custom_name is not None


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[TensorRecord, ...]
    outputs: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...]


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def parse(data: bytes) -> tuple[Subgraph, ...]:
    """The subgraphs of a model. The first is the main one."""
    root = Table(data)
    if (version := root.scalar(0, "I")) != _SCHEMA_VERSION:
        raise UnsupportedModel(f"the file has schema version {version}, and only {_SCHEMA_VERSION} is supported")
    codes = list(root.tables(1))
    buffers = [_buffer(data, table) for table in root.tables(4)]
    subgraphs = tuple(_subgraph(table, codes, buffers) for table in root.tables(2))
    if not subgraphs:
        raise InvalidModel("the model has no graph")
    return subgraphs


def _buffer(data: bytes, table: Table) -> np.ndarray:
    offset, size = table.scalar(1, "Q"), table.scalar(2, "Q")
    if offset > 1:  # Large models keep their weights behind the FlatBuffer; 1 is a placeholder.
        return np.frombuffer(span(data, offset, size, "a buffer"), np.uint8)
    return table.vector(0, np.uint8)


def _check_index(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise InvalidModel(f"{what} {index} does not exist: the file has {count}")
    return index


def _tensor(index: int, table: Table, buffers: list[np.ndarray]) -> TensorRecord:
    dtype = schema.name_of(table.scalar(1, "b"), schema.TENSOR_TYPES, "type")
    shape = tuple(table.vector(0, np.int32).tolist())
    signature = tuple(table.vector(7, np.int32).tolist())
    quantization = table.table(4)
    with located(f"tensor {index}"):
        buffer = table.scalar(2, "I")
        data = buffers[_check_index(buffer, len(buffers), "buffer")] if buffer else None
    obstacles = {
        f"{dtype} tensors": dtype not in _NUMPY_TYPES,
        "variable tensors": table.scalar(5, "?"),
        "sparse tensors": table.has(6),
        "tensors in external files": table.scalar(10, "I"),
        "custom or blockwise scales": quantization and quantization.scalar(4, "B"),
    }
    return TensorRecord(
        index,
        table.string(3),
        dtype,
        shape,
        signature if len(signature) == len(shape) else shape,
        quantization.vector(2, np.float32) if quantization else np.zeros(0, np.float32),
        quantization.vector(3, np.int64) if quantization else np.zeros(0, np.int64),
        quantization.scalar(6, "i") if quantization else 0,
        data if data is not None and data.size else None,
        next((name for name, present in obstacles.items() if present), None),
    )


def _subgraph(table: Table, codes: list[Table], buffers: list[np.ndarray]) -> Subgraph:
    tensors = [_tensor(index, tensor, buffers) for index, tensor in enumerate(table.tables(0))]

    def tensor(index: int) -> TensorRecord:
        return tensors[_check_index(index, len(tensors), "tensor")]

    def operator(index: int, record: Table) -> OperatorRecord:
        with located(f"operator {index}"):
            code = codes[_check_index(record.scalar(0, "I"), len(codes), "operator code")]
            # Codes above 126 moved to a wider field, and files may fill in either one.
            name = schema.name_of(max(code.scalar(0, "b"), code.scalar(3, "i")), schema.OPERATORS, "builtin")
            custom = code.string(1) if name == "CUSTOM" else None
            return OperatorRecord(
                Origin(index, name if custom is None else f"custom op {custom!r}"),
                custom,
                code.scalar(2, "i", 1),
                tuple(None if i == -1 else tensor(i) for i in record.vector(1, np.int32).tolist()),
                tuple(map(tensor, record.vector(2, np.int32).tolist())),
                record.scalar(3, "B"),
                record.table(4),
            )

    with located("the graph's inputs and outputs"):
        inputs, outputs = (tuple(map(tensor, table.vector(slot, np.int32).tolist())) for slot in (1, 2))
    return Subgraph(inputs, outputs, tuple(operator(*item) for item in enumerate(table.tables(3))))
