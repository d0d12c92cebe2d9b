"""Convolution as one matrix product for each tile of output pixels, read straight from the NHWC input."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zeropoint.codegen.dsl import I64, Buffer, Index, Span, Val, Variable
from zeropoint.codegen.kernels.epilogue import Destination, Epilogue
from zeropoint.codegen.kernels.filters import Filters
from zeropoint.codegen.kernels.pad import padded_image
from zeropoint.codegen.kernels.tiles import (
    TileShape,
    choose_tile,
    load_weights,
    multiply_by_lanes,
    multiply_step,
    overlapping,
)
from zeropoint.codegen.kernels.weights import PackedWeights, extra_share, group_weights, pack_weights
from zeropoint.codegen.lowering import Lowering
from zeropoint.codegen.steps import Kernel, Placed, Reach
from zeropoint.codegen.targets import Dot, Target
from zeropoint.ir import Node
from zeropoint.ops import Conv2D

_MAX_UNROLLED_DOTS = 48
_SHORT_STEP_INSTRUCTIONS = 12
_WEIGHT_BYTES_PER_INSTRUCTION = 8  # What streaming the weights from L2 or beyond costs.
_RESIDENT_WEIGHT_BYTES = 12 * 1024  # Weights this small stay in L1 while the pixels stream past.
_PREFETCHED_WEIGHT_BYTES = 60 * 1024  # Larger weights have left L2 since the last run.

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Grid:
    """Where the output pixels [images, lines, pixels] find their inputs and put their results, in elements."""

    shape: Triple
    input_strides: Triple
    output_strides: Triple
    offsets: np.ndarray
    """Of each input that a filter reads."""
    group_inputs: np.ndarray
    group_outputs: np.ndarray
    """The filters are cut into equal groups, each of which reads and writes at an offset of its own."""

    @staticmethod
    def of(node: Node) -> "Grid":
        """The grid of a convolution, over its input with the padding in place."""
        op, (x, weights, _) = node.op, node.inputs
        assert isinstance(op, Conv2D)
        images, lines, pixels, outputs = node.output.shape
        height, width = (x.shape[1 + axis] + sum(op.padding[axis]) for axis in (0, 1))
        channels = x.shape[3]
        shape = images, lines, pixels
        strides = height * width * channels, op.stride[0] * width * channels, op.stride[1] * channels
        # Lines that follow on in the input, as in a 1x1 layer, make one long line that wastes less in its last tile.
        for _ in range(2):
            if shape[2] == 1 or shape[1] == 1 or strides[1] == shape[2] * strides[2]:
                step = strides[1] if shape[2] == 1 else strides[2]
                shape, strides = (1, shape[0], shape[1] * shape[2]), (0, strides[0], step)
        i, j, depth = np.indices(weights.shape[1:]).reshape(3, -1)
        return Grid(
            shape,
            strides,
            output_strides=(shape[1] * shape[2] * outputs, shape[2] * outputs, outputs),
            offsets=(i * op.dilation[0] * width + j * op.dilation[1]) * channels + depth,
            group_inputs=np.arange(0, channels, weights.shape[3]),
            group_outputs=np.arange(0, outputs, outputs // op.groups),
        )

    @property
    def groups(self) -> int:
        return self.group_inputs.size

    @property
    def shortest_run(self) -> int:
        """Of inputs that are neighbours in memory."""
        ends = np.flatnonzero(np.diff(self.offsets) != 1)
        return int(np.diff(ends, prepend=-1, append=self.offsets.size - 1).min())


@dataclass(frozen=True)
class DirectPlan:
    filters: Filters
    target: Target
    dot: Dot
    grid: Grid

    @property
    def input_dtype(self) -> np.dtype:
        return self.dot.input

    @property
    def channels(self) -> int:
        """In each group."""
        return len(self.filters.weights) // self.grid.groups

    @property
    def vectors(self) -> int:
        return -(-self.channels // self.target.lanes)

    @cached_property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        weights = self.filters.weights
        return group_weights(self.dot, weights.reshape(len(weights), -1), self.grid.offsets)

    @cached_property
    def tile(self) -> TileShape:
        offsets, groups = self.steps
        extra = round(extra_share(self.dot, groups, self.target.lanes), 2)
        return choose_tile(self.target, self.dot, self.grid.shape[2], self.vectors, offsets.size, extra)

    @property
    def tiles(self) -> Triple:
        images, lines, pixels = self.grid.shape
        return images, lines, -(-pixels // self.tile.pixels)

    @property
    def instructions(self) -> float:
        lines = self.grid.shape[0] * self.grid.shape[1] * self.grid.groups
        weight_bytes = self.filters.weights.size * self.dot.weights.itemsize
        return lines * self.tile.instructions + weight_bytes / _WEIGHT_BYTES_PER_INSTRUCTION

    def lower(self, low: Lowering) -> None:
        node = self.filters.node
        assert isinstance(node.op, Conv2D)
        self.emit(low, padded_image(low, node.inputs[0], self.input_dtype, node.op.padding), Destination.of(low, node))

    def _reach(self, strides: Triple, extent: int) -> Reach:
        """For an array in which each pixel touches `extent` elements."""
        (_, lines, per_line), size = self.tiles, self.tile.pixels

        def start(row: int) -> int:
            line, index = divmod(row, per_line)
            pixel = min(index * size, self.grid.shape[2] - size)
            return line // lines * strides[0] + line % lines * strides[1] + pixel * strides[2]

        return lambda begin, end: (start(begin), start(end - 1) + (size - 1) * strides[2] + extent)

    def emit(self, low: Lowering, x: Placed, destination: Destination) -> None:
        """One row of the kernel is a tile of pixels, and one part a block of channels."""
        tile, grid, filters, lanes = self.tile, self.grid, self.filters.reading(self.input_dtype), self.target.lanes
        in_group = destination.arrange(lanes, self.channels, tile.vectors)
        blocks = [block + group * self.channels for group in range(grid.groups) for block in in_group]
        packed = pack_weights(self.dot, *self.steps, blocks, filters.dtype_for(self.dot))
        pixels, outputs = math.prod(grid.shape), len(filters.weights)
        is_dense = grid.output_strides[2] == outputs and pixels * outputs == destination.placed.size

        name = f"contraction {tile.pixels}x{tile.vectors * lanes} {self.dot.name.lower()}"
        macs = filters.node.macs if is_dense else pixels * filters.weights.size
        with low.step(name, self.instructions, math.prod(self.tiles), len(blocks), macs) as k:
            source = k.input(x, self._reach(grid.input_strides, int(grid.offsets[-1] + grid.group_inputs.max()) + 1))
            product = _Product(k, self, packed, k.input(filters.place(low, packed.main)))
            reach = self._reach(grid.output_strides, outputs) if is_dense else None
            epilogue = Epilogue(low, k, filters, blocks, destination, reach)
            group_inputs, group_outputs = (_Offsets(k, table) for table in (grid.group_inputs, grid.group_outputs))

            def emit_cell(row: Index, part: Index) -> None:
                image, line, index = k.unravel(row, self.tiles)
                position = image, line, overlapping(k, index, tile.pixels, grid.shape[2])
                group, some_block = k.unravel(part, (grid.groups, len(in_group)))
                inputs = source.with_strides(*grid.input_strides, 1).at(*position, group_inputs[group])
                at = sum((i * s for i, s in zip(position, grid.output_strides, strict=True)), group_outputs[group])
                for block, count in k.tile_at(some_block, self.channels, tile.vectors * lanes):
                    first = group * self.vectors + block * tile.vectors
                    biases = [epilogue.bias(first + v) for v in range(-(-count // lanes))]
                    sums = product.sums(inputs.with_strides(grid.input_strides[2], 1), row, first, biases)
                    places = [pixel * grid.output_strides[2] for pixel in range(tile.pixels)]
                    epilogue.store(epilogue.rescaled(sums, first), at + block * tile.vectors * lanes, places, count)

            if packed.main.size * self.dot.weights.itemsize <= _RESIDENT_WEIGHT_BYTES:
                with k.loop(k.rows) as row, k.loop(k.parts) as part:
                    emit_cell(row, part)
            else:
                with k.loop(k.parts) as part, k.loop(k.rows) as row:
                    emit_cell(row, part)


class _Offsets:
    """A list of positions as a kernel sees it: computed if they are evenly spaced, and otherwise loaded."""

    def __init__(self, k: Kernel, offsets: np.ndarray) -> None:
        self._first, self._high = int(offsets[0]), int(offsets.max())
        self._step = int(offsets[1] - offsets[0]) if offsets.size > 1 else 0
        self._table = None if (np.diff(offsets) == self._step).all() else k.constant(offsets.astype(np.int32))

    def __getitem__(self, index: Index) -> Index:
        return self._table.load_index(index, high=self._high) if self._table else index * self._step + self._first


class _Product:
    """The packed weights as a kernel sees them."""

    def __init__(self, k: Kernel, plan: DirectPlan, packed: PackedWeights, main: Buffer) -> None:
        self._k, self._dot, self._tile, self._packed, self._main = k, plan.dot, plan.tile, packed, main
        self._count = min(plan.dot.group, plan.grid.shortest_run)
        # Counting and branching only matter in a short iteration, which then takes several neighbouring steps.
        is_short = plan.tile.pixels * plan.tile.vectors * k.target.dots[plan.dot] <= _SHORT_STEP_INSTRUCTIONS
        self._together = next(
            count
            for count in ((4, 2, 1) if k.target.multiplies_by_lane else (4, 3, 2, 1) if is_short else (1,))
            if packed.offsets.size % count == 0 and (np.diff(packed.offsets.reshape(-1, count)) == plan.dot.group).all()
        )
        self._offsets = _Offsets(k, packed.offsets[:: self._together])
        if packed.extra.size:
            self._extras = [k.constant(table) for table in (packed.extra_starts, packed.extra_offsets, packed.extra)]
            k.description += f", {packed.extra.size / packed.main.size:.0%} extra steps"

    def sums(self, x: Buffer, row: Index, first: Index, biases: list[Val]) -> list[list[Val]]:
        """bias + the products of x[pixel, offset], for the block of channels that starts at the vector `first`."""
        k, offsets, pixels, width = self._k, self._packed.offsets, self._tile.pixels, len(biases)
        size = k.target.lanes * self._dot.group
        sums = [[k.variable(bias) for bias in biases] for _ in range(pixels)]
        weights = self._main.at(first * offsets.size * size).reshape(offsets.size, width, size)

        def step(index: Index | int, offset: Index | int) -> None:
            vectors = [load_weights(k, self._dot, weights.at(index, v)) for v in range(width)]
            multiply_step(k, self._dot, sums, x.at(0, offset), vectors, self._count)

        by_lanes = k.target.multiplies_by_lane and self._together > 1
        if offsets.size * pixels * width <= _MAX_UNROLLED_DOTS and not (by_lanes or k.target.is_microcontroller):
            for number, offset in enumerate(offsets.tolist()):
                step(number, offset)
        else:
            with k.loop(offsets.size // self._together) as index:
                offset = self._offsets[index]
                if self._packed.main.nbytes > _PREFETCHED_WEIGHT_BYTES and not k.target.is_microcontroller:
                    # The next block's weights arrive little by little, while all rows work on this one.
                    step_bytes = width * k.target.vector_bits // 8
                    fetched = (row * offsets.size + index * self._together) * -(-step_bytes // k.rows.limit)
                    weights.prefetch(k.value(fetched + offsets.size * step_bytes))
                if by_lanes:
                    multiply_by_lanes(
                        k, self._dot, sums, x.at(0, offset), weights.at(index * self._together), self._together
                    )
                else:
                    for number in range(self._together):
                        step(index * self._together + number, offset + number * self._dot.group)
        if self._packed.extra.size:
            for v in range(width):
                self._extra_steps(x, [[row[v]] for row in sums], first + v)
        return [[total.value for total in row] for row in sums]

    def _extra_steps(self, x: Buffer, sums: list[list[Variable]], vector: Index) -> None:
        k, (starts, offsets, weights) = self._k, self._extras
        begin, end = (starts.load(vector + i).to(I64) for i in (0, 1))
        with k.when(begin < end), k.loop(Span(begin, end, len(self._packed.extra))) as index:
            inputs = x.at(0, offsets.load_index(index, high=int(self._packed.offsets.max())))
            extra = load_weights(k, self._dot, weights.at(index))
            multiply_step(k, self._dot, sums, inputs, [extra], self._count)
