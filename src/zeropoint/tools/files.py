"""Reading and writing users' files, with a refusal in place of whatever goes wrong."""

import codecs
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np

from zeropoint.errors import Error, InvalidInput, located
from zeropoint.frontends.lookalikes import LFS_POINTER, START_BYTES, WEB_PAGE, find_lookalike

_STAND_INS = {
    (b"version https://git-lfs",): LFS_POINTER,
    (b"<!doctype html", b"<html"): WEB_PAGE,
}


@dataclass(frozen=True)
class Content:
    """A file that has been read already, perhaps on another machine. It has as much of a `Path` as `reading` needs."""

    path: PurePath
    data: bytes

    @property
    def suffix(self) -> str:
        return self.path.suffix

    def open(self, mode: str) -> BinaryIO:
        return io.BytesIO(self.data)

    def __str__(self) -> str:
        return str(self.path)


File = Path | Content


@contextmanager
def reading(path: File, what: str) -> Iterator[BinaryIO]:
    """Open a file. Decoders raise nearly any exception on damaged data, so each one becomes a refusal."""
    with located(path):
        try:
            with path.open("rb") as file:
                yield file
        except Error:
            raise
        except Exception as error:
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise InvalidInput(f"cannot read {what}: {reason}") from error


@contextmanager
def reading_data(path: File, what: str) -> Iterator[BinaryIO]:
    """Like `reading`, but names what a failed download leaves in the place of a file. A pipe will do too."""
    with reading(path, what) as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        start = file.read(START_BYTES)
        file.seek(0)
        if not start:
            raise InvalidInput(f"cannot read {what}: the file is empty")
        if found := find_lookalike(start, _STAND_INS):
            kind, hint = found
            raise InvalidInput(f"cannot read {what}: this is only {kind}", hint)
        yield file


def read_text(path: Path, what: str) -> str:
    """UTF-8, or UTF-16 with the byte order mark that Windows gives it."""
    with reading_data(path, f"{what} as UTF-8 text") as file:
        data = file.read()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        if "\0" in text:
            raise InvalidInput("this is not UTF-8 text: it has zero bytes", f"save {what} as UTF-8")
        return text


def refuse_to_overwrite(output: Path | None, sources: Iterable[Path | None]) -> None:
    if output and os.path.realpath(output) in map(os.path.realpath, filter(None, sources)):
        raise InvalidInput(f"{output} is one of the files to read", "write to another name")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot make the folder {folder}: {error.strerror}") from error


def numbered(prefix: str, arrays: Iterable[np.ndarray]) -> dict[str, Any]:
    """The keys in0, in1... or out0, out1... of an .npz file. A key is a file name, so a model's own will not do."""
    return {f"{prefix}{index}": array for index, array in enumerate(arrays)}


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    final = Path(os.path.realpath(path))
    partial = final.parent / f".zeropoint-{secrets.token_hex(8)}.partial"
    try:
        if final.exists() and not final.is_file():
            raise InvalidInput(f"cannot write {path}: it is not a regular file")
        with partial.open("xb") as file:
            yield file
        partial.replace(final)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()
