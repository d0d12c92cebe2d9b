"""What a session needs of a back end."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from zeropoint.ir import Node


class Executor(Protocol):
    """Runs one static graph. Inputs are C-contiguous, and of exactly the graph's types."""

    @property
    def arena_bytes(self) -> int: ...

    @property
    def reference_nodes(self) -> Sequence[Node]:
        """The nodes that run in NumPy."""

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]: ...
