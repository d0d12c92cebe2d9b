"""The files of a data set."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from zeropoint.errors import InvalidInput
from zeropoint.tools.files import reading

_CLUTTER = {"__macosx", "desktop.ini", "thumbs.db"}
_MOST_BYTES = 1 << 30


def list_files(folder: Path, leaving: Iterable[Path] = ()) -> list[str]:
    """Sorted names, relative and with `/`, at any depth. Hidden files, and links that make a loop, are left out."""
    left = {_identity(path) for path in leaving if os.path.exists(path)}
    names, waiting = [], [(os.fspath(folder), "", frozenset[tuple[int, int]]())]
    try:
        while waiting:
            path, prefix, parents = waiting.pop()
            if (identity := _identity(path)) in parents:
                continue
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                        continue
                    if os.path.exists(entry) and _identity(entry) in left:
                        continue
                    if os.path.isdir(entry):
                        waiting.append((entry.path, f"{prefix}{entry.name}/", parents | {identity}))
                    else:
                        names.append(prefix + entry.name)
    except OSError as error:
        raise InvalidInput(f"cannot list the folder {error.filename}: {error.strerror}") from error
    if not names:
        raise InvalidInput(f"there are no files to run in {folder}")
    return sorted(names)


def _identity(path: str | os.PathLike[str]) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def read_content(path: Path) -> bytes:
    """Refuses what would block or fill the memory: a folder holds all kinds of things."""
    try:
        status = path.stat()
    except OSError as error:
        raise InvalidInput(f"cannot read the file: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput("this is not a regular file")
    if status.st_size > _MOST_BYTES:
        raise InvalidInput(f"it has {status.st_size:,} bytes, and the limit is {_MOST_BYTES:,}")
    with reading(path, "the file") as file:
        return file.read()
