"""A trace as a C99 header."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from zeropoint.tools.debug.model import Key

_TYPES = {"bool": "uint8_t", "float32": "float", "float64": "double"}
_PER_LINE = {1: 20, 2: 16, 4: 8, 8: 4}


def _string(text: str) -> str:
    """A literal in which nothing can end a comment, form a trigraph or continue an escape."""
    plain = b" _-.,:;()[]/"
    data = text.encode(errors="replace")
    return '"' + "".join(chr(c) if bytes([c]).isalnum() or c in plain else f"\\{c:03o}" for c in data) + '"'


def _literals(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        suffix = "f" * (values.dtype == np.float32)
        return [
            f"{x}{suffix}" if math.isfinite(x) else "NAN" if math.isnan(x) else "-" * (x < 0) + "INFINITY"
            for x in values.tolist()
        ]
    if values.dtype.itemsize < 8:
        return list(map(str, values.astype(np.int64).tolist()))
    return ["INT64_MIN" if x == -(2**63) else f"{x}{'u' * (x >= 2**63)}" for x in values.tolist()]


def _array(name: str, values: Any, dtype: Any = None) -> Iterator[str]:
    flat = np.asarray(values, dtype).ravel()
    flat = flat.view({"float16": np.uint16, "complex64": np.float32}.get(flat.dtype.name, flat.dtype))
    literals, step = _literals(flat) or ["0"], _PER_LINE[flat.itemsize]  # C has no empty arrays.
    start = f"static const {_TYPES.get(flat.dtype.name, f'{flat.dtype}_t')} {name}[{len(literals)}] = {{"
    if len(literals) <= 4:
        yield f"{start}{', '.join(literals)}}};"
        return
    yield start
    yield from (f"  {', '.join(literals[i : i + step])}," for i in range(0, len(literals), step))
    yield "};"


def c_header(manifest: Mapping[str, Any], arrays: Mapping[Key, np.ndarray]) -> Iterator[str]:
    """The lines of a header with an array for each tensor, and for each parameter of an operator."""
    yield "/* The tensors of one run, written by zeropoint trace. The manifest describes them. */"
    yield from ("#pragma once", "#include <math.h>", "#include <stdint.h>", "")
    yield f"#define TRACE_FORMAT_VERSION {manifest['format_version']}"
    yield f"#define TRACE_MODEL {_string(manifest['model'])}"
    names = {entry["key"]: f"tensor_{entry['id']}" for entry in manifest["tensors"]}
    for entry in manifest["tensors"]:
        # What describes a tensor starts with another word, so that it cannot be the name of another tensor.
        stem, array = entry["id"], arrays[entry["key"]]
        yield f"\n#define NAME_{stem} {_string(entry['name'])}"
        yield f"#define SIZE_{stem} {array.size}"
        yield from _array(f"shape_{stem}", array.shape or [1], np.int32)
        if quantization := entry["quantization"]:
            yield from _array(f"scale_{stem}", quantization["scales"], np.float32)
            yield from _array(
                f"zero_point_{stem}", quantization["zero_points"], np.int64 if array.itemsize > 4 else np.int32
            )
        yield from _array(names[entry["key"]], array)
    for operator in manifest["operators"]:
        prefix = f"op{operator['index']}"
        yield f"\n#define {prefix}_name {_string(operator['name'])}"
        for side in ("input", "output"):
            listed = enumerate(operator[f"{side}s"])
            yield from (f"#define {prefix}_{side}{position} {names[key]}" for position, key in listed if key in names)
        for name, value in operator["parameters"].items():
            if isinstance(value, list):
                yield from _array(f"{prefix}_{name}", value, np.float64 if name == "real" else np.int32)
            else:
                yield f"#define {prefix}_{name} {_string(value) if isinstance(value, str) else value}"
