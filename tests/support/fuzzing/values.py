"""The numbers, shapes and bytes that a mutation puts in the place of good ones."""

import math

import numpy as np

from support.random_operators import pick

_SMALL = [-2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 31, 32, 33, 64, 127, 128, 255, 256, -128, -129]
_LARGE = [1000, 2**15, 2**16, 2**20, 2**24, 2**28, 2**30, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
_REALS = [0.0, -0.0, -1.0, 0.5, 1.0, 256.0, 1e-45, 1e-38, 1e-20, 1e-9, 1e9, 1e20, 3e38, math.inf, -math.inf, math.nan]
MOST_STORED = 20_000  # The elements of a mutated constant. A larger shape keeps the old data, and so misfits.


def integer(rng, old=0, dtype="int64"):
    new = pick(rng, old + pick(rng, -1, 1), pick(rng, -old, 2 * old), pick(rng, *_SMALL), pick(rng, *_LARGE))
    limits = np.iinfo(dtype)
    return min(max(new, limits.min), limits.max)


def real(rng, old=1.0):
    new = pick(rng, pick(rng, *_REALS), old * 2.0 ** int(rng.integers(-40, 40)))
    return math.inf if new > 3e38 else -math.inf if new < -3e38 else new


def number(rng, old, dtype):
    kind = np.dtype(dtype).kind
    return not old if kind == "b" else integer(rng, int(old), dtype) if kind in "iu" else real(rng, float(old.real))


def elements(rng, array):
    """A copy in which one value is changed, or all of them."""
    array = np.array(array)
    if array.size:
        place = rng.integers(array.size)
        with np.errstate(all="ignore"):
            array.flat[pick(rng, place, place, slice(None))] = number(rng, array.flat[place], array.dtype)
    return array


def items(rng, old, new):
    """A list in which an item is replaced by `new(item)`, dropped, repeated or moved."""
    result = list(old)
    if not result:
        return [new(0)]
    place = rng.integers(len(result))
    match rng.integers(12):
        case 0:
            del result[place]
        case 1:
            result.insert(place, result[place])
        case 2:
            result.insert(rng.integers(len(result)), result.pop(place))
        case 3:
            return pick(rng, [], result[:1], result + [new(result[place])] * pick(rng, 1, 2, 40))
        case 4:
            return [new(result[place])] * len(result)
        case _:
            result[place] = new(result[place])
    return result


def shape(rng, old, dtype="int32"):
    return items(rng, old, lambda size: integer(rng, size, dtype))


def enlargement(rng, shapes):
    """One size of these shapes, and a new one with which the largest of them is huge, but still legal."""
    old = pick(rng, 1, *(size for shape in shapes for size in shape))
    rest, power = max(((math.prod(n for n in s if n != old), s.count(old)) for s in shapes if old in s), default=(1, 1))
    return old, int((2 ** int(rng.integers(20, 31)) / max(abs(rest), 1)) ** (1 / power))


def refitted(data, new_shape, dtype=None):
    """The data repeated or cut to a shape, if that is small."""
    with np.errstate(all="ignore"):
        data = data if dtype is None else data.real.astype(dtype)
    fits = min(new_shape, default=0) >= 0 and len(new_shape) <= 32
    return np.resize(data, new_shape) if fits and math.prod(max(n, 1) for n in new_shape) <= MOST_STORED else data


def damaged(rng, data):
    """Bytes that are overwritten, cut short, or spliced, with no regard for what they mean."""
    data = bytearray(data)
    place, length = rng.integers(len(data) + 1), int(rng.integers(1, 9))
    match rng.integers(8):
        case 0:
            del data[place:]
        case 1:
            del data[place : place + length]
        case 2:
            data[place:place] = data[rng.integers(len(data) + 1) :][: 4 * length]
        case 3:
            data[place : place + length] = pick(rng, b"\0", b"\xff", b"\x7f", b"9") * length
        case _:
            data[place : place + 1] = rng.bytes(1)
    return bytes(data)


def times(rng):
    """How many mutations to make. Each one lowers the chance of getting past the checks."""
    return range(pick(rng, 1, 1, 1, 2, 2, 3))
