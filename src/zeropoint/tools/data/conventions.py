"""How photos become inputs and outputs get names: as the user says, or else as the model's metadata does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from zeropoint.errors import Error, InvalidInput, located
from zeropoint.frontends.files import model_bytes
from zeropoint.frontends.tflite import is_tflite
from zeropoint.frontends.tflite.metadata import Metadata, TensorMetadata, read_metadata
from zeropoint.ir import TensorType
from zeropoint.runtime.session import Session
from zeropoint.tools.data.labels import read_labels
from zeropoint.tools.data.photos import Normalization
from zeropoint.tools.data.results import labels_for

_MOST_NAMED_VALUES = 100


@dataclass
class Conventions:
    normalization: Normalization
    labels: list[str] = field(default_factory=list)
    """Those that `summarize` takes."""
    value_labels: dict[int, list[str]] = field(default_factory=dict)
    """For each output that holds class numbers as floats, as a detector's does."""
    notes: list[str] = field(default_factory=list)

    def named_values(self, outputs: Sequence[np.ndarray]) -> list[str]:
        """A note for each output that has `value_labels`."""
        return [
            f"output {index} names: " + ", ".join(labels[int(n)] if 0 <= n < len(labels) else "?" for n in y.ravel())
            for index, labels in self.value_labels.items()
            if 0 < (y := outputs[index]).size <= _MOST_NAMED_VALUES
        ]


def conventions(
    model: Path | None, session: Session, label_file: Path | None, normalization: Normalization, photos: bool = True
) -> Conventions:
    """`model` is the file whose metadata describes the session. Without `photos`, no normalization is taken from it."""
    chosen = Conventions(normalization)
    if label_file:
        labels = read_labels(label_file)
        with located(label_file):
            chosen.labels, notes = labels_for(session, labels)
        chosen.notes += [f"{label_file}: {note}" for note in notes]
    metadata = _metadata(chosen, model) if model else None
    if metadata and photos and normalization == Normalization():
        _take_normalization(chosen, metadata, session)
    if metadata and not label_file:
        _take_labels(chosen, metadata, session)
    return chosen


def normalization_for(
    model: Path, session: Session, normalization: Normalization, photos: bool
) -> tuple[Normalization, list[str]]:
    """The normalization that `conventions` chooses, and the notes on it."""
    chosen = Conventions(normalization)
    if photos and normalization == Normalization() and (metadata := _metadata(chosen, model)):
        _take_normalization(chosen, metadata, session)
    return chosen.normalization, chosen.notes


def _metadata(chosen: Conventions, model: Path) -> Metadata | None:
    data, _ = model_bytes(model)
    try:
        return read_metadata(data) if is_tflite(data) else None
    except Error as error:
        chosen.notes.append(f"ignored {error}")
        return None


def _take_normalization(chosen: Conventions, metadata: Metadata, session: Session) -> None:
    pairs = [(x, value.type) for x, value in zip(metadata.inputs, session.graph.inputs, strict=False) if x.std]
    if not pairs:
        return
    first = pairs[0][0]
    if all((x.mean, x.std) == (first.mean, first.std) and _suits(x, type_) for x, type_ in pairs):
        chosen.normalization = Normalization(first.mean, first.std)
        chosen.notes.append("the mean and std for photos are from the model's metadata")
    else:
        chosen.notes.append("ignored the mean and std in the model's metadata, which do not suit its input")


def _suits(x: TensorMetadata, type_: TensorType) -> bool:
    """A quantized model often keeps the metadata of its float original, although it takes pixels as they are."""
    if len(x.mean) != len(x.std) or not np.isfinite(x.mean + x.std).all() or min(x.std) <= 0:
        return False
    element = type_.element
    if len(x.mean) not in (1, *type_.shape) or (element.quantization and element.quantization.axis is not None):
        return False
    if element.is_float:
        return True
    low, high = element.limits
    scale, slack = element.scale if element.is_quantized else 1, (high - low) / 8
    black_and_white = (np.array([[0], [255]]) - x.mean) / x.std / scale + element.zero_point
    is_inside = low - slack <= black_and_white.min() and black_and_white.max() <= high + slack
    return bool(is_inside and np.ptp(black_and_white) >= 128)


def _take_labels(chosen: Conventions, metadata: Metadata, session: Session) -> None:
    for index, (y, info) in enumerate(zip(metadata.outputs, session.outputs, strict=False)):
        if y.labels and y.labels_values and info.dtype.kind == "f":
            chosen.value_labels[index] = y.labels
        elif y.labels and not chosen.labels:
            try:
                chosen.labels, notes = labels_for(session, y.labels)
                chosen.notes += [f"the labels are {y.label_file!r}, from the model's metadata", *notes]
            except InvalidInput as error:
                chosen.notes.append(f"ignored the labels in the model's metadata: {error}")
