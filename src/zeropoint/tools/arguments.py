"""The inputs of one run, as the public functions take them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Inputs = np.ndarray | Sequence[np.ndarray] | Mapping[str, np.ndarray]
"""The only input, or all of them in order, or all of them by name."""


def as_arguments(inputs: Inputs) -> Sequence[Any]:
    """What to pass to `Session.run` or `Session.trace`."""
    return inputs if isinstance(inputs, list | tuple) else [inputs]
