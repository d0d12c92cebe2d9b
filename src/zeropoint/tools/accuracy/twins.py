"""What `blame` needs of a model format: each quantized result, beside the same result computed in float."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from zeropoint.arithmetic import Element
from zeropoint.ir import Origin


@dataclass(frozen=True, eq=False)
class Result:
    """A result of an operator that has one scale."""

    origin: Origin
    key: int | str
    name: str
    element: Element
    can_fuse: bool
    """Whether a converter may have merged an activation into the operator."""


class Twins(Protocol):
    results: list[Result]
    skipped: dict[Origin, str]
    """The operators that have no float form, and why. A run may add to them."""

    def run(self, inputs: Sequence[np.ndarray]) -> Iterator[tuple[Result, np.ndarray, np.ndarray]]:
        """Each result with its stored values and its float values. Channels come last."""
