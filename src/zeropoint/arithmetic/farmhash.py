"""FarmHash's Fingerprint64, the hash that LSH projection is defined by. Words are 64 bits, little-endian."""

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MASK = 2**64 - 1


def _word(data: bytes, at: int, size: int = 8) -> int:
    """A negative position counts from the end."""
    return int.from_bytes(data[at:][:size], "little")


def _rotate(x: int, bits: int) -> int:
    x &= _MASK
    return (x >> bits | x << (64 - bits)) & _MASK


def _stir(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _combine(u: int, v: int, multiplier: int) -> int:
    return _stir((v ^ _stir((u ^ v) * multiplier)) * multiplier) * multiplier & _MASK


def _short(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    if size >= 8:
        a, b = _word(data, 0) + _K2, _word(data, -8)
        return _combine(_rotate(b, 37) * multiplier + a, (_rotate(a, 25) + b) * multiplier, multiplier)
    if size >= 4:
        return _combine(size + (_word(data, 0, 4) << 3), _word(data, -4, 4), multiplier)
    if size == 0:
        return _K2
    return _stir((data[0] + (data[size // 2] << 8)) * _K2 ^ (size + (data[-1] << 2)) * _K0) * _K2 & _MASK


def _medium(data: bytes) -> int:
    multiplier = _K2 + 2 * len(data)
    a, b = _word(data, 0) * (_K1 if len(data) <= 32 else _K2), _word(data, 8)
    c, d = _word(data, -8) * multiplier, _word(data, -16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _combine(y, a + _rotate(b + _K2, 18) + c, multiplier)
    if len(data) <= 32:
        return z
    e, f = _word(data, 16) * multiplier, _word(data, 24)
    g, h = (y + _word(data, -32)) * multiplier, (z + _word(data, -24)) * multiplier
    return _combine(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, multiplier)


def _absorb(words: list[int], a: int, b: int) -> tuple[int, int]:
    start = a + words[0]
    total = start + words[1] + words[2]
    return (total + words[3]) & _MASK, (_rotate(b + start + words[3], 21) + _rotate(total, 44) + start) & _MASK


def _long(data: bytes) -> int:
    """Whole blocks of 64 bytes, and then the last 64 bytes with other constants."""
    x, y = 81 * _K2 + _word(data, 0), 81 * _K1 + 113
    z = _stir(y * _K2 + 113) * _K2
    v = w = (0, 0)
    multiplier, weight, last = _K1, 1, len(data) - 64
    for start in [*range(0, last, 64), None]:
        if start is None:
            start, multiplier, weight = last, _K1 + ((z & 0xFF) << 1), 9
            first = w[0] + (len(data) - 1) % 64
            v, w = (v[0] + first, v[1]), (2 * first + v[0], w[1])
        words = [_word(data[start : start + 64], at) for at in range(0, 64, 8)]
        x = (_rotate(x + y + v[0] + words[1], 37) * multiplier) ^ (w[1] * weight)
        y = _rotate(y + v[1] + words[6], 42) * multiplier + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * multiplier
        v, w = _absorb(words[:4], v[1] * multiplier, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _combine(
        _combine(v[0], w[0], multiplier) + _stir(y) * _K0 + z, _combine(v[1], w[1], multiplier) + x, multiplier
    )


def fingerprint64(data: bytes) -> int:
    """The hash as an unsigned number."""
    return (_short if len(data) <= 16 else _medium if len(data) <= 64 else _long)(data)
