"""Every tensor of one run, in the forms that a test bench or a firmware build can take in."""

import hashlib
import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from zeropoint import ops
from zeropoint.errors import InvalidInput
from zeropoint.frontends.files import ModelSource
from zeropoint.ir import Node
from zeropoint.ops.contraction import Contraction
from zeropoint.ops.pooling import Pool2D
from zeropoint.runtime.options import Options
from zeropoint.tools.arguments import Inputs
from zeropoint.tools.debug.c_arrays import c_header
from zeropoint.tools.debug.dumps import MANIFEST
from zeropoint.tools.debug.model import Key, Model
from zeropoint.tools.files import writing

MANIFEST_VERSION = 1
_SUFFIXES = {"npy": ".npy", "raw": ".bin", "hex": ".hex"}
_SINGLE_FILES = {"npz": "trace.npz", "c": "trace.h"}


@dataclass(frozen=True)
class Trace:
    arrays: dict[Key, np.ndarray]
    manifest: dict[str, Any]

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> list[Path]:
        """Write a folder, or an .npz or .h file with its manifest beside it. Returns the files, the manifest last."""
        path = Path(path)
        implied = {".npz": "npz", ".h": "c"}.get(path.suffix.lower())
        format = format or implied or "npy"
        if format not in (formats := [*_SINGLE_FILES, *_SUFFIXES]):
            raise InvalidInput(f"there is no format named {format!r}", f"choose from: {', '.join(formats)}")
        if implied not in (None, format):
            raise InvalidInput(f"{path} is not a name for the format {format}", "name a folder")
        if implied:
            with writing(path) as file, writing(beside := path.with_suffix(f".{MANIFEST}")) as manifest:
                self._write_single(file, format)
                manifest.write(self._manifest(format, [path.name] * len(self.arrays)))
            return [path, beside]

        names = [_SINGLE_FILES.get(format) or entry["id"] + _SUFFIXES[format] for entry in self.manifest["tensors"]]
        with _new_contents(path) as folder:
            for name, array in dict(zip(names, self.arrays.values(), strict=True)).items():
                with (folder / name).open("wb") as file:
                    if format in _SINGLE_FILES:
                        self._write_single(file, format)
                    else:
                        _write_tensor(file, array, format)
            (folder / MANIFEST).write_bytes(self._manifest(format, names))
        return [path / name for name in [*dict.fromkeys(names), MANIFEST]]

    def _write_single(self, file: BinaryIO, format: str) -> None:
        if format == "c":
            file.writelines(line.encode() + b"\n" for line in c_header(self.manifest, self.arrays))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for entry, array in zip(self.manifest["tensors"], self.arrays.values(), strict=True):
                with archive.open(f"{entry['id']}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)

    def _manifest(self, format: str, files: Sequence[str]) -> bytes:
        tensors = [entry | {"file": name} for entry, name in zip(self.manifest["tensors"], files, strict=True)]
        return json.dumps(self.manifest | {"format": format, "tensors": tensors}, indent=1).encode() + b"\n"


def _raw(array: np.ndarray) -> bytes:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _write_tensor(file: BinaryIO, array: np.ndarray, format: str) -> None:
    if format == "npy":
        np.lib.format.write_array(file, array)
    elif format == "raw":
        file.write(_raw(array))
    elif array.size:
        digits = np.frombuffer(_raw(array), np.uint8).reshape(-1, array.itemsize)[:, ::-1].tobytes()
        file.write(digits.hex("\n", array.itemsize).encode() + b"\n")


@contextmanager
def _new_contents(folder: Path) -> Iterator[Path]:
    """A place for files that, once all are complete, replace an earlier trace in the folder. Nothing else is lost."""
    staging, is_new = None, not os.path.lexists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        old = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        if strangers := sorted(old - _listed(folder / MANIFEST)):
            raise InvalidInput(f"{folder} holds {strangers[0]}, which is not part of a trace", "name a new folder")
        staging = Path(tempfile.mkdtemp(prefix=".zeropoint-", dir=folder))
        yield staging
        for name in old:
            (folder / name).unlink()
        for path in sorted(staging.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(folder / path.name)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise InvalidInput(f"cannot write {folder}: {reason}") from error
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            if is_new:
                folder.rmdir()  # It fails unless the folder is still empty.


def _listed(manifest: Path) -> set[str]:
    try:
        return {MANIFEST, *(entry["file"] for entry in json.loads(manifest.read_bytes())["tensors"])}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def trace(
    model: ModelSource, inputs: Inputs, *, constants: bool = True, arithmetic: str | None = None, **options: Any
) -> Trace:
    """Run the model once, and keep its inputs, its constants and every result. The options are those of `load`."""
    subject = Model(model, arithmetic)
    given = subject.take(inputs)
    computed = subject.session(Options(**options)).trace(*given)
    graph, input_keys = subject.graph, subject.input_keys
    tensors = {key: value for key, value in subject.tensors.items() if constants or key in computed}
    if subject.is_tflite:
        tensors = dict(sorted(tensors.items()))
    arrays = {key: computed[key] if value.data is None else value.data for key, value in tensors.items()}
    producers = {key: origin.index for key, origin in subject.producers.items()}

    def described(key: Key) -> dict[str, Any]:
        quantization = tensors[key].type.quantization
        return {
            "key": key,
            "id": subject.stems[key],
            "name": subject.names[key],
            "role": "input" if key in input_keys else "result" if key in producers else "constant",
            "operator": producers.get(key),
            "dtype": arrays[key].dtype.name,
            "shape": list(arrays[key].shape),
            "quantization": quantization and vars(quantization),
            "crc32": zlib.crc32(_raw(arrays[key])),
        }

    parameters = {node.origin: found for node in graph.nodes if (found := _parameters(node))}
    manifest = {
        "format_version": MANIFEST_VERSION,
        "model": subject.source,
        "sha256": hashlib.sha256(subject.data).hexdigest(),
        "arithmetic": graph.arithmetic,
        "inputs": input_keys,
        "outputs": subject.output_keys,
        "tensors": list(map(described, tensors)),
        "operators": [
            vars(origin) | {"inputs": reads, "outputs": writes, "parameters": parameters.get(origin, {})}
            for origin, (reads, writes) in subject.operands.items()
        ],
    }
    return Trace(arrays, json.loads(json.dumps(manifest)))


def _parameters(node: Node) -> dict[str, Any]:
    """What a kernel needs besides its tensors, worked out as the arithmetic has it."""
    op, found = node.op, dict[str, Any]()
    if isinstance(op, ops.Conv2D | Pool2D):
        window = op.window if isinstance(op, Pool2D) else op.window(node.inputs[1].shape)
        found |= {"window": window.size, "stride": window.stride, "dilation": window.dilation}
        found |= {"padding": [*window.padding[0], *window.padding[1]], "groups": getattr(op, "groups", None)}
    if isinstance(op, ops.TransposeConv2D):
        found |= {"stride": op.stride, "crop": op.crop}
    if isinstance(op, Contraction | Pool2D) and node.output.element.is_quantized:
        found["clamp"] = op.activation.bounds(node.output.element)
    if isinstance(op, Contraction) and node.output.element.is_quantized:
        rescale = op.requantizer(node.inputs[0].element, node.inputs[1].element).rescale
        found["rounding"] = rescale.rounding.value
        for name, values in {"multiplier": rescale.multiplier, "shift": rescale.shift, "real": rescale.real}.items():
            found[name] = np.broadcast_to(values, node.output.shape[-1:]).tolist()
    return {name: value for name, value in found.items() if value is not None}
