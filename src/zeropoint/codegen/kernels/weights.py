"""Preparing constant weights for the dot products of a target."""

from dataclasses import dataclass

import numpy as np

from zeropoint.arithmetic.fixed_point import wrap_int32
from zeropoint.codegen.kernels.levels import zero_level
from zeropoint.codegen.targets import Dot, Target
from zeropoint.ir import Node


@dataclass(frozen=True)
class Filters:
    """The weights and bias of a convolution, for a kernel that multiplies by the input's levels.

    sum((level - zero) * w) = sum(level * w) - zero * sum(w), so the second term goes into the bias, and padding
    holds the level `zero`.
    """

    weights: np.ndarray
    """OHWI, without their zero point."""
    bias: np.ndarray
    least: np.ndarray
    most: np.ndarray
    """The range of each channel's accumulator, over all inputs."""

    @staticmethod
    def of(node: Node) -> "Filters":
        x, weights, bias = node.inputs
        assert weights.data is not None and bias.data is not None
        if weights.type.quantization is None:
            return Filters(weights.data, bias.data, np.zeros(0), np.zeros(0))
        centered = weights.data.astype(np.int16) - weights.type.quantization.broadcast(4)[1].astype(np.int16)
        flat = centered.reshape(len(centered), -1)
        total, positive = flat.sum(1, np.int64), np.maximum(flat, 0).sum(1, np.int64)
        folded = bias.data - zero_level(x.element) * total
        least, most = folded + 255 * (total - positive), folded + 255 * positive
        return Filters(centered, wrap_int32(folded).astype(np.int32), least, most)


def usable_dots(node: Node, target: Target) -> list[Dot]:
    return [dot for dot in target.dots if (dot is Dot.FLOAT) == node.inputs[0].element.is_float]


def representable(dot: Dot, groups: np.ndarray) -> np.ndarray:
    """As much of each group of weights (the last axis) as one exact dot product can apply."""
    if dot.weights != np.int8:
        return groups
    part = groups.clip(-128, 127)
    if dot is Dot.BYTE_PAIRS:
        # Levels reach 255, and 255 * 128 < 2^15. Weights of opposite signs never add up beyond that.
        part[..., 1::2] *= np.abs(part[..., 0::2] + part[..., 1::2]) <= 128
    return part


@dataclass(frozen=True)
class PackedWeights:
    """Each *step* multiplies one group of inputs, at its offset from the pixel, by one group for each channel.

    All vectors of channels take the main steps. What a dot product cannot apply exactly (a uint8 weight far from its
    zero point, or a pair that could saturate) is left to extra steps, of which each vector has its own few.
    """

    offsets: np.ndarray
    """[steps]"""
    main: np.ndarray
    """[vectors, steps, lanes, group]"""
    extra_starts: np.ndarray
    """[vectors + 1]: where each vector's extra steps start."""
    extra_offsets: np.ndarray
    extra: np.ndarray
    """[extra steps, lanes, group]"""


def group_weights(dot: Dot, matrix: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the columns of [channels, inputs] into groups of inputs that are neighbours in memory.

    Returns the offset of each group, and [channels, groups, group]. The last group of a run of neighbours starts
    early, with zero weights for what is already counted, so that nothing beyond the run is read.
    """
    starts, columns = [], []
    for run in np.split(np.arange(offsets.size), np.flatnonzero(np.diff(offsets) != 1) + 1):
        wanted = np.arange(0, run.size, dot.group)[:, None]
        first = np.minimum(wanted, max(run.size - dot.group, 0))
        inside = first + np.arange(dot.group)
        starts.append(offsets[run[0]] + first[:, 0])
        columns.append(np.where((inside >= wanted) & (inside < run.size), run[0] + inside, -1))
    picks = np.concatenate(columns)
    if picks.size == offsets.size:
        return np.concatenate(starts), matrix.reshape(len(matrix), -1, dot.group)
    return np.concatenate(starts), np.pad(matrix, ((0, 0), (0, 1)))[:, picks]


def pack_weights(dot: Dot, offsets: np.ndarray, groups: np.ndarray, channels: np.ndarray) -> PackedWeights:
    """Arrange [channels, steps, group] by `channels`, the channel in each lane of each vector."""
    main = representable(dot, groups)
    vectors, steps, weights = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros((0, channels.shape[1], dot.group))]
    if main is not groups:
        rest = np.ascontiguousarray(groups - main)
        vector, step = np.nonzero(rest.view(np.int64)[..., 0][channels].any(1))
        rest = rest[channels[vector], step[:, None]]
        while vector.size:
            part = representable(dot, rest)
            vectors.append(vector)
            steps.append(step)
            weights.append(part)
            again = (rest != part).any((1, 2))
            vector, step, rest = vector[again], step[again], (rest - part)[again]
    vector = np.concatenate(vectors)
    order = np.argsort(vector, kind="stable")
    # A group is one 32-bit word, and whole words are far quicker to shuffle.
    words = np.ascontiguousarray(main, dot.weights).view(np.int32)[..., 0][channels].swapaxes(1, 2)
    return PackedWeights(
        offsets.astype(np.int32),
        np.ascontiguousarray(words)[..., None].view(dot.weights),
        np.searchsorted(vector[order], np.arange(len(channels) + 1)).astype(np.int32),
        offsets[np.concatenate(steps)[order]].astype(np.int32),
        np.concatenate([part.astype(dot.weights) for part in weights])[order],
    )


def extra_share(dot: Dot, groups: np.ndarray, lanes: int) -> float:
    """About how many extra steps there are for each main step."""
    if dot.weights != np.int8:
        return 0.0
    sample = groups[: 8 * lanes]
    missed = (representable(dot, sample) != sample).any(2)
    return float(np.logical_or.reduceat(missed, np.arange(0, len(sample), lanes)).mean())
