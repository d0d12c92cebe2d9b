"""A compiled program in memory: one native call for each run."""

import ctypes
from collections.abc import Sequence

import numpy as np

from zeropoint.codegen.llvm import LoadedObject
from zeropoint.codegen.program import ENTRY, FIRST_INPUT, Program
from zeropoint.errors import InvalidInput, located
from zeropoint.ir import Graph, Node
from zeropoint.runtime.buffers import address_of, aligned_bytes

_Execute = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Workspace:
    """What one run needs for itself: an arena, and the table of base addresses that the program takes."""

    def __init__(self, constants: np.ndarray, arena_bytes: int, arrays: int) -> None:
        self.arena = aligned_bytes(arena_bytes)
        self._table = np.array([address_of(constants), address_of(self.arena), *[0] * arrays], np.uintp)
        self.bases = self._table.data
        self.address = address_of(self._table)


class LoadedProgram:
    reference_nodes: Sequence[Node] = ()

    def __init__(self, program: Program, graph: Graph) -> None:
        self.steps, self.call_steps, self.arena_bytes = program.steps, program.call_steps, program.arena_bytes
        self._source = graph.source
        self._outputs = [(value.shape, value.type.dtype) for value in graph.outputs]
        self._arrays = len(graph.inputs) + len(graph.outputs)
        self._object = LoadedObject(program.code)
        self._constants = aligned_bytes(len(program.constants))
        self._constants.data[:] = program.constants
        self._execute = _Execute(self._object.address(ENTRY))
        self._calls = len(program.call_steps)
        self._idle: list[Workspace] = []

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Popping and appending are atomic, so each concurrent caller has a workspace of its own.
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self._constants, self.arena_bytes, self._arrays)
        bases, base, outputs = workspace.bases, FIRST_INPUT, []
        for array in inputs:
            bases[base] = address_of(array)
            base += 1
        for shape, dtype in self._outputs:
            array = np.empty(shape, dtype)
            outputs.append(array)
            bases[base] = address_of(array)
            base += 1
        status = self._execute(workspace.address, 0, self._calls) if self._calls else 0
        self._idle.append(workspace)
        if status:
            step = self.steps[self.call_steps[status - 1]]
            with located(self._source), located(step.origins[-1]):
                raise InvalidInput(step.fault)
        return outputs
