"""A compiled program in memory: one native call for each run."""

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from zeropoint.codegen.llvm import LoadedObject
from zeropoint.codegen.program import ENTRY, FIRST_INPUT, Program
from zeropoint.errors import InvalidInput, located
from zeropoint.ir import Graph, Node
from zeropoint.runtime.buffers import address_of, aligned_bytes
from zeropoint.runtime.pool import shared_pool

# Without declared arguments ctypes converts nothing, and takes those that `from_param` prepared as they are.
_Function = ctypes.CFUNCTYPE(ctypes.c_int32)


def bind(entry: int, bases: int, first: int, end: int) -> Callable[[], int]:
    """A call, on this thread, of a function with the signature of a program's entry."""
    arguments = ctypes.c_void_p.from_param(bases), ctypes.c_int64.from_param(first), ctypes.c_int64.from_param(end)
    return functools.partial(_Function(entry), *arguments)


def launcher(entry: int, bases: int, stages: Sequence[Sequence[int]]) -> Callable[[], int]:
    """A function that makes all the calls of the stages, with the pool if they have tasks for it."""
    if any(len(bounds) > 2 for bounds in stages):
        return shared_pool().job(entry, bases, stages)
    return bind(entry, bases, 0, stages[-1][-1] if stages else 0)


class Workspace:
    """What one run needs for itself: an arena, and the table of base addresses that the program takes."""

    def __init__(self, program: "LoadedProgram", constants: np.ndarray, arrays: int) -> None:
        self.arena = aligned_bytes(program.arena_bytes)
        self._table = np.array([address_of(constants), address_of(self.arena), *[0] * arrays], np.uintp)
        self.bases = self._table.data
        self.address = address_of(self._table)
        self.launch = launcher(program.entry, self.address, program.stages)


class LoadedProgram:
    reference_nodes: Sequence[Node] = ()

    def __init__(self, program: Program, graph: Graph) -> None:
        self.steps, self.call_steps, self.stages = program.steps, program.call_steps, program.stages
        self.arena_bytes = program.arena_bytes
        self._source = graph.source
        self._outputs = [(value.shape, value.type.dtype) for value in graph.outputs]
        self._arrays = len(graph.inputs) + len(graph.outputs)
        self._object = LoadedObject(program.code)
        self.entry = self._object.address(ENTRY)
        self._constants = aligned_bytes(len(program.constants))
        self._constants.data[:] = program.constants
        self._idle: list[Workspace] = []

    def new_workspace(self) -> Workspace:
        return Workspace(self, self._constants, self._arrays)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Popping and appending are atomic, so each concurrent caller has a workspace of its own.
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.new_workspace()
        try:
            return self.run_in(workspace, inputs)
        finally:
            self._idle.append(workspace)

    def run_in(self, workspace: Workspace, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        bases, base, outputs = workspace.bases, FIRST_INPUT, []
        for array in inputs:
            bases[base] = address_of(array)
            base += 1
        for shape, dtype in self._outputs:
            array = np.empty(shape, dtype)
            outputs.append(array)
            bases[base] = address_of(array)
            base += 1
        if status := workspace.launch():
            step = self.steps[self._first_faulty_step(workspace, self.call_steps[status - 1])]
            with located(self._source), located(step.origins[-1]):
                raise InvalidInput(step.fault)
        return outputs

    def _first_faulty_step(self, workspace: Workspace, faulty: int) -> int:
        """Strips and tasks interleave steps, so an earlier one may have a fault in rows that it had yet to reach."""
        for call, step in enumerate(self.call_steps):
            if step < faulty and bind(self.entry, workspace.address, call, call + 1)():
                faulty = step
        return faulty
