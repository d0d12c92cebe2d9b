"""A compiled graph: plain data with no address in it."""

from dataclasses import dataclass

from zeropoint.ir import Origin

ENTRY = "zeropoint_execute"
"""int32 execute(void **bases, int64 first, int64 end) makes the calls from `first` to before `end`.

It returns 0, or 1 + the number of a call that refused its data. `bases` holds the constants, the arena, the inputs
and the outputs, in that order.
"""

ALIGNMENT = 64
"""Of the arena and the constants, and of every slot in them."""

CONSTANTS, ARENA, FIRST_INPUT = range(3)


@dataclass(frozen=True)
class StepInfo:
    description: str
    """The kernel, and the tile or method that was chosen for it."""
    origins: tuple[Origin, ...]
    macs: int
    bytes_moved: int
    """The sizes of all its operands."""
    constant_bytes: int
    """The part of `bytes_moved` that is weights and tables."""
    is_float: bool
    fault: str


@dataclass(frozen=True)
class Program:
    code: bytes
    constants: bytes
    arena_bytes: int
    stages: tuple[tuple[int, ...], ...]
    """For each stage, the first call of each of its tasks and then the end of the last. Tasks may run at once."""
    steps: tuple[StepInfo, ...]
    call_steps: tuple[int, ...]
    """The step that each call belongs to."""
