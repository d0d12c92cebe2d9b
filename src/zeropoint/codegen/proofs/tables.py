"""Replacing a table of levels by clamp(trunc(a * slope + (b * slope' + intercept))) in float32.

The proof is exhaustive: the form is evaluated for every input.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zeropoint.codegen.proofs.float32 import multiply_add, neighbours


class Plane(NamedTuple):
    slopes: tuple[float, ...]
    intercept: float
    low: int
    high: int


def _evaluate(slopes: Sequence[float], intercept: np.ndarray, points: np.ndarray, fused: bool) -> np.ndarray:
    for slope, levels in reversed(list(zip(slopes, points, strict=True))):
        intercept = multiply_add(levels, slope, intercept, fused)
    return np.trunc(intercept)


def _estimate_slope(table: np.ndarray) -> float:
    """The slope that leaves the narrowest band around the entries that are not clamped."""
    (inside,) = np.nonzero((table > table.min()) & (table < table.max()))
    if inside.size < 2:
        return float(table[-1] - table[0])
    length = inside[-1] - inside[0]
    slope, doubt = (table[inside[-1]] - table[inside[0]]) / length, 1 / length
    for _ in range(3):
        candidates = slope + np.linspace(-doubt, doubt, 33)
        slope, doubt = candidates[np.ptp(table[inside] - candidates[:, None] * inside, axis=1).argmin()], doubt / 16
    return float(slope)


def find_plane(table: np.ndarray, slopes: Sequence[float] | None, fused: bool) -> Plane | None:
    """A form that equals `table`, which has an axis of 256 levels for each input. Two inputs need their `slopes`."""
    table = table.astype(np.int64)
    if slopes is None and table.ndim > 1:
        return None
    estimate = np.array([_estimate_slope(table)] if slopes is None else slopes, np.float32)
    if not (np.abs(estimate) < 2**16).all():  # Keeps every sum within int32.
        return None
    low, high = int(table.min()), int(table.max())
    if low == high:
        return Plane((0.0,) * table.ndim, low, low, high)
    points, wanted = np.indices(table.shape).reshape(table.ndim, -1), table.ravel()

    # Each entry bounds the intercept from one side or both. Only the tightest entries steer the search.
    room = wanted - estimate.astype(np.float64) @ points
    lower, upper = room[wanted > low].max(), room[wanted < high].min() + 1
    if lower > upper + 1e-3:
        return None
    tight = ((wanted > low) & (room > lower - 1e-3)) | ((wanted < high) & (room + 1 < upper + 1e-3))
    centre = np.float32((lower + upper) / 2)
    nudges = np.array(sorted(range(-24, 25), key=abs)) * 2.0**-18
    intercepts = (centre + nudges).astype(np.float32)[:, None]
    for steps in itertools.product((0, 1, -1, 2, -2, 3, -3, 4, -4), repeat=table.ndim):
        trial = np.where(estimate == 0, estimate, neighbours(estimate, steps)).tolist()
        fits = _evaluate(trial, intercepts, points[:, tight][:, :512], fused).clip(low, high) == wanted[tight][:512]
        for intercept in intercepts[fits.all(1)][:1]:
            if (_evaluate(trial, intercept, points, fused).clip(low, high) == wanted).all():
                return Plane(tuple(trial), float(intercept[0]), low, high)
    return None
