"""Ops that sort, hash, sample or expand. Only `TopK` has a native kernel."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from zeropoint import limits
from zeropoint.arithmetic import Element
from zeropoint.arithmetic.farmhash import fingerprint64
from zeropoint.errors import InvalidInput, InvalidModel
from zeropoint.ir import Op, Shape, Tensor, TensorType, define_op
from zeropoint.ops.checks import FLOATS, expect_dtype, expect_per_tensor, expect_positive, expect_rank, expect_shape

_INT32 = Element(np.int32)


def best_first(scores: np.ndarray) -> np.ndarray:
    """The indices that sort the last axis from the largest down. Equal values keep their order, and NaNs come last."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, kind="stable")


@define_op
class TopK(Op):
    """The k largest stored values along the last axis, largest first, and their indices."""

    k: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        expect_per_tensor("input", x)
        if x.rank == 0 or not 0 <= self.k <= x.shape[-1]:
            raise InvalidModel(f"the last axis of shape {list(x.shape)} does not have {self.k} values")
        shape = (*x.shape[:-1], self.k)
        return x.with_shape(shape), TensorType(_INT32, shape)

    def reference(self, x: Tensor) -> tuple[np.ndarray, np.ndarray]:
        indices = best_first(x.data)[..., : self.k]
        return np.take_along_axis(x.data, indices, -1), indices.astype(np.int32)


@define_op
class Unique(Op):
    """The distinct values of a vector as they first occur, padded with zeros; each input's place there; their count."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        expect_per_tensor("input", x)
        return x, TensorType(_INT32, expect_rank("input", x, 1)), TensorType(_INT32, ())

    def reference(self, x: Tensor) -> tuple[np.ndarray, ...]:
        _, firsts, groups = np.unique(x.data, return_index=True, return_inverse=True)
        values = np.zeros_like(x.data)
        values[: firsts.size] = x.data[np.sort(firsts)]
        return values, firsts.argsort().argsort()[groups].astype(np.int32), np.array(firsts.size, np.int32)


@define_op
class HashtableLookup(Op):
    """For each lookup, the row of `values` that has its key, and whether there is one. A miss stores zeros."""

    fault: ClassVar[str] = "the keys are not in ascending order"

    def infer(self, lookups: TensorType, keys: TensorType, values: TensorType) -> tuple[TensorType, TensorType]:
        (count,) = expect_rank("lookups", lookups, 1)
        expect_positive("number of keys", expect_rank("keys", keys, 1))
        expect_per_tensor("values", values)
        expect_shape("values", values, (keys.size, *values.shape[1:]), because=f"there are {keys.size} keys")
        return values.with_shape((count, *values.shape[1:])), TensorType(Element(np.bool_), (count,))

    def reference(self, lookups: Tensor, keys: Tensor, values: Tensor) -> tuple[np.ndarray, np.ndarray]:
        if (keys.data[1:] < keys.data[:-1]).any():
            raise InvalidInput(self.fault)
        rows = np.minimum(np.searchsorted(keys.data, lookups.data), keys.data.size - 1)
        found, hits = values.data[rows], keys.data[rows] == lookups.data
        found[~hits] = 0
        return found, hits


@define_op
class HashBits(Op):
    """For each float32 seed, 1 if the weighted sum of one signed hash for each row of x is positive, and else 0.

    The hash is FarmHash's Fingerprint64 of the seed's bytes and then the row's. The sum is in float64, in order.
    """

    def infer(self, seeds: TensorType, x: TensorType, weights: TensorType) -> TensorType:
        expect_dtype("seeds", seeds, ["float32"])
        expect_positive("rank and the rows of the input", (x.rank, *x.shape[:1]))
        expect_shape("weights", weights, x.shape[:1], because=f"the input has {x.shape[0]} rows")
        return TensorType(_INT32, seeds.shape)

    def work(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        seeds, x, weights = inputs
        return seeds.size * (x.size + weights.size) * limits.PYTHON_STEP

    def reference(self, seeds: Tensor, x: Tensor, weights: Tensor) -> np.ndarray:
        hashes = [fingerprint64(seed.tobytes() + row.tobytes()) for seed in seeds.data.flat for row in x.data]
        signed = np.array(hashes, np.uint64).view(np.int64).reshape(*seeds.shape, x.shape[0])
        return ((signed * weights.centered()).cumsum(-1)[..., -1] > 0).astype(np.int32)


@define_op
class Multinomial(Op):
    """Draws class indices from softmax(logits) for each row. The two seeds alone decide the random stream.

    A class whose logit is not finite is never drawn.
    """

    samples: int

    fault: ClassVar[str] = "a row has no finite logit"

    def infer(self, logits: TensorType, seeds: TensorType) -> TensorType:
        batch, classes = expect_rank("logits", logits, 2)
        expect_dtype("logits", logits, FLOATS)
        expect_positive("numbers of classes and samples", (classes, self.samples))
        expect_dtype("seeds", seeds, ["int32"])
        expect_shape("seeds", seeds, (2,), because="the stream has a 64-bit key")
        return TensorType(_INT32, (batch, self.samples))

    def reference(self, logits: Tensor, seeds: Tensor) -> np.ndarray:
        finite = np.isfinite(logits.data)
        if not finite.any(1).all():
            raise InvalidInput(self.fault)
        values = np.where(finite, logits.centered(), -np.inf)
        totals = np.exp(values - values.max(1, keepdims=True)).cumsum(1)
        # NumPy promises a stable stream only for a bit generator's raw words.
        words = np.random.Philox(key=seeds.data.astype(np.uint64)).random_raw((len(totals), self.samples))
        drawn = [
            np.searchsorted(row, row[-1] * u, "right") for row, u in zip(totals, (words >> 11) * 2.0**-53, strict=True)
        ]
        return np.array(drawn, np.int32).reshape(words.shape)


@define_op
class Densify(Op):
    """Expands a sparse tensor that is a tree with one level for each axis. Absent values are the zero point.

    After the values come the segments and the indices of each compressed level: the children of a level's node p
    are indices[segments[p] : segments[p + 1]]. Any other level has every index.
    """

    shape: Shape
    compressed: tuple[bool, ...]

    fault: ClassVar[str] = "the segments and indices do not describe the values"

    def infer(self, values: TensorType, *levels: TensorType) -> TensorType:
        expect_per_tensor("values", values)
        if len(self.compressed) != len(self.shape) or len(levels) != 2 * sum(self.compressed):
            raise InvalidModel(f"{len(levels)} vectors cannot describe the levels {list(self.compressed)}")
        for vector in levels:
            expect_rank("segments and indices", vector, 1)
            expect_dtype("segments and indices", vector, ["int32"])
        return values.with_shape(self.shape)

    def reference(self, values: Tensor, *levels: Tensor) -> np.ndarray:
        vectors = (level.data.astype(np.int64) for level in levels)
        positions = np.zeros(1, np.int64)
        for size, compressed in zip(self.shape, self.compressed, strict=True):
            if not compressed:
                positions = (positions[:, None] * size + np.arange(size)).ravel()
                continue
            segments, indices = next(vectors), next(vectors)
            children = np.diff(segments)
            fits = segments.size == positions.size + 1 and (segments[0], segments[-1]) == (0, indices.size)
            if not fits or (children < 0).any() or (children > size).any() or ((indices < 0) | (indices >= size)).any():
                raise InvalidInput(self.fault)
            positions = positions.repeat(children) * size + indices
        if positions.size != values.data.size:
            raise InvalidInput(self.fault)
        dense = np.full(self.shape, values.element.zero_point, values.data.dtype)
        dense.flat[positions] = values.data.ravel()
        return dense
