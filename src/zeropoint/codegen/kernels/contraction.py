"""Convolution as one matrix product for each tile of output pixels, read straight from the NHWC input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zeropoint.codegen.dsl import I64, Buffer, Index, Span, Val, Variable
from zeropoint.codegen.kernels.epilogue import Destination, Epilogue
from zeropoint.codegen.kernels.pad import padded_image
from zeropoint.codegen.kernels.tiles import TileShape, choose_tile, multiply_step, overlapping
from zeropoint.codegen.kernels.weights import Filters, PackedWeights, extra_share, group_weights, pack_weights
from zeropoint.codegen.lowering import Lowering
from zeropoint.codegen.steps import Kernel, Placed, Reach
from zeropoint.codegen.targets import Dot, Target
from zeropoint.ir import Node
from zeropoint.ops import Conv2D

_MAX_UNROLLED_DOTS = 48
_WEIGHT_BYTES_PER_INSTRUCTION = 8  # What streaming the weights from L2 or beyond costs.
_RESIDENT_WEIGHT_BYTES = 12 * 1024  # Weights this small stay in L1 while the pixels stream past.


@dataclass(frozen=True)
class Grid:
    """Where the output pixels [images, lines, pixels] find their inputs and put their results, in elements."""

    shape: tuple[int, int, int]
    input_strides: tuple[int, int, int]
    output_strides: tuple[int, int, int]
    offsets: np.ndarray
    """Of each input that the first group of channels reads, from the pixel's first."""

    @staticmethod
    def of(node: Node) -> "Grid":
        """The grid of a convolution, over its input with the padding in place."""
        op, (x, weights, _) = node.op, node.inputs
        assert isinstance(op, Conv2D)
        images, lines, pixels, outputs = node.output.shape
        height, width = (x.shape[1 + axis] + sum(op.padding[axis]) for axis in (0, 1))
        channels = x.shape[3]
        i, j, depth = np.indices(weights.shape[1:]).reshape(3, -1)
        offsets = (i * op.dilation[0] * width + j * op.dilation[1]) * channels + depth
        shape = [images, lines, pixels]
        strides = [height * width * channels, op.stride[0] * width * channels, op.stride[1] * channels]
        # Lines that follow on in the input, as in a 1x1 layer, make one long line that wastes less in its last tile.
        for _ in range(2):
            if shape[2] == 1 or shape[1] == 1 or strides[1] == shape[2] * strides[2]:
                step = strides[1] if shape[2] == 1 else strides[2]
                shape, strides = [1, shape[0], shape[1] * shape[2]], [0, strides[0], step]
        output_strides = shape[1] * shape[2] * outputs, shape[2] * outputs, outputs
        return Grid((shape[0], shape[1], shape[2]), (strides[0], strides[1], strides[2]), output_strides, offsets)


@dataclass(frozen=True)
class DirectPlan:
    node: Node
    filters: Filters
    target: Target
    dot: Dot
    grid: Grid
    groups: int = 1

    @property
    def input_dtype(self) -> np.dtype:
        return self.dot.input

    @property
    def group_outputs(self) -> int:
        return len(self.filters.weights) // self.groups

    @property
    def vectors(self) -> int:
        """Of channels, in each group."""
        return -(-self.group_outputs // self.target.lanes)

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
    def instructions(self) -> float:
        images, lines, _ = self.grid.shape
        weight_bytes = self.filters.weights.size * self.dot.weights.itemsize
        return images * lines * self.groups * self.tile.instructions + weight_bytes / _WEIGHT_BYTES_PER_INSTRUCTION

    def lower(self, low: Lowering) -> None:
        assert isinstance(self.node.op, Conv2D)
        x = padded_image(low, self.node.inputs[0], self.input_dtype, self.node.op.padding)
        self.emit(low, x, Destination.of(low, self.node))

    def emit(self, low: Lowering, x: Placed, destination: Destination) -> None:
        """One row of the kernel is a tile of pixels, and one part a block of channels."""
        tile, grid, lanes = self.tile, self.grid, self.target.lanes
        tiles = (*grid.shape[:2], -(-grid.shape[2] // tile.pixels))
        widths = [min(tile.vectors, self.vectors - first) for first in range(0, self.vectors, tile.vectors)]
        positions = {width: destination.positions(low, width) for width in widths}
        in_group = np.concatenate([positions[w] + block * tile.vectors * lanes for block, w in enumerate(widths)])
        in_group = in_group.clip(max=self.group_outputs - 1)
        channels = np.concatenate([in_group + group * self.group_outputs for group in range(self.groups)])
        blocks = np.arange(self.groups * len(widths)).repeat(widths * self.groups)
        packed = pack_weights(self.dot, *self.steps, channels)
        depth = self.filters.weights.shape[3]

        def reach(strides: tuple[int, int, int], extent: int) -> Reach:
            def start(row: int) -> int:
                line, index = divmod(row, tiles[2])
                pixel = min(index * tile.pixels, grid.shape[2] - tile.pixels)
                return line // tiles[1] * strides[0] + line % tiles[1] * strides[1] + pixel * strides[2]

            return lambda begin, end: (start(begin), start(end - 1) + (tile.pixels - 1) * strides[2] + extent)

        name = f"contraction {tile.pixels}x{tile.vectors * lanes} {self.dot.name.lower()}"
        with low.step(name, self.instructions, int(np.prod(tiles)), blocks[-1] + 1, self.node.macs) as k:
            source = k.input(x, reach(grid.input_strides, int(grid.offsets[-1]) + (self.groups - 1) * depth + 1))
            outputs = reach(grid.output_strides, len(self.filters.weights))
            epilogue = Epilogue(k, self.node, self.filters, channels, blocks, destination, outputs)
            product = _Product(k, self.dot, packed, blocks, min(self.dot.group, _shortest_run(grid.offsets)))

            def emit_block(row: Index, group: Index, block: Index, width: int, count: int) -> None:
                image, line, index = k.unravel(row, tiles)
                pixel = overlapping(k, index, tile.pixels, grid.shape[2])
                first = group * self.vectors + block * tile.vectors
                inputs = source.with_strides(*grid.input_strides, 1).at(image, line, pixel, group * depth)
                biases = [epilogue.bias(first + v) for v in range(width)]
                sums = product.sums(inputs.with_strides(grid.input_strides[2], 1), tile.pixels, first, biases)
                at = image * grid.output_strides[0] + line * grid.output_strides[1] + pixel * grid.output_strides[2]
                at += group * self.group_outputs + block * tile.vectors * lanes
                pixels = [index * grid.output_strides[2] for index in range(tile.pixels)]
                epilogue.store(epilogue.rescaled(sums, first), at, pixels, count, positions[width])

            def emit_cell(row: Index, part: Index) -> None:
                group, block = k.unravel(part, (self.groups, len(widths)))
                for first, count in k.tile_at(block, self.group_outputs, tile.vectors * lanes):
                    emit_block(row, group, first, -(-count // lanes), count)

            pixels_outside = packed.main.nbytes <= _RESIDENT_WEIGHT_BYTES
            outer_span, inner_span = (k.rows, k.parts) if pixels_outside else (k.parts, k.rows)
            with k.loop(outer_span) as outer, k.loop(inner_span) as inner:
                emit_cell(*((outer, inner) if pixels_outside else (inner, outer)))


def _shortest_run(offsets: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(np.diff(offsets) != 1), prepend=-1, append=offsets.size - 1).min())


class _Product:
    """The packed weights as a kernel sees them."""

    def __init__(self, k: Kernel, dot: Dot, packed: PackedWeights, blocks: np.ndarray, count: int) -> None:
        self._k, self._dot, self._packed, self._count = k, dot, packed, count
        # The vectors of a block are read together, step by step.
        by_block = np.split(packed.main, np.flatnonzero(np.diff(blocks)) + 1)
        self._main = k.constant(np.concatenate([block.swapaxes(0, 1).ravel() for block in by_block]))
        self._tables: dict[str, Buffer] = {}
        share = packed.extra.size / packed.main.size
        k.description += f", {share:.0%} extra steps" if share else ""

    def _table(self, name: str) -> Buffer:
        if name not in self._tables:
            self._tables[name] = self._k.constant(getattr(self._packed, name))
        return self._tables[name]

    def sums(self, x: Buffer, pixels: int, first: Index, biases: list[Val]) -> list[list[Val]]:
        """bias + the products of x[pixel, offset], for the block of channels that starts at the vector `first`."""
        k, offsets, width = self._k, self._packed.offsets, len(biases)
        size = k.target.lanes * self._dot.group
        sums = [[k.variable(bias) for bias in biases] for _ in range(pixels)]
        weights = self._main.at(first * offsets.size * size).reshape(offsets.size, width, size)

        def step(index: Index | int, offset: Index | int) -> None:
            vectors = [weights.load(index, v, lanes=size) for v in range(width)]
            multiply_step(k, self._dot, sums, x.at(0, offset), vectors, self._count)

        if offsets.size * pixels * width <= _MAX_UNROLLED_DOTS:
            for number, offset in enumerate(offsets.tolist()):
                step(number, offset)
        else:
            evenly_spaced = (offsets == np.arange(offsets.size) * self._dot.group).all()
            with k.loop(offsets.size) as index:
                step(index, index * self._dot.group if evenly_spaced else self._offset("offsets", index))
        if self._packed.extra.size:
            for v in range(width):
                self._extra_steps(x, [[row[v]] for row in sums], first + v)
        return [[total.value for total in row] for row in sums]

    def _offset(self, table: str, index: Index) -> Index:
        return self._table(table).load_index(index, high=int(self._packed.offsets.max()))

    def _extra_steps(self, x: Buffer, sums: list[list[Variable]], vector: Index) -> None:
        k = self._k
        begin, end = (self._table("extra_starts").load(vector + i).to(I64) for i in (0, 1))
        with k.when(begin < end), k.loop(Span(begin, end, len(self._packed.extra))) as index:
            weights = self._table("extra").load(index, lanes=k.target.lanes * self._dot.group)
            multiply_step(k, self._dot, sums, x.at(0, self._offset("extra_offsets", index)), [weights], self._count)
