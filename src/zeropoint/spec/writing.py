"""Writing a file whole or not at all."""

import contextlib
import os
from pathlib import Path

from zeropoint.errors import InvalidInput


def write_file(path: Path, content: bytes) -> None:
    final = Path(os.path.realpath(path))
    partial = final.with_name(f".{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(content)
        else:
            partial.write_bytes(content)
            partial.replace(final)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
