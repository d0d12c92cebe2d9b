"""Reading and writing users' files, with a refusal in place of whatever goes wrong."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from zeropoint.errors import Error, InvalidInput, located


@contextmanager
def reading(path: Path, what: str) -> Iterator[BinaryIO]:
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
