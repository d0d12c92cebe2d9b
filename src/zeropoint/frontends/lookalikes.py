"""Naming what a file really is, from how it starts."""

import codecs
from collections.abc import Mapping

START_BYTES = 256

Lookalike = tuple[str, str]
"""What the file is, and what to do about it."""

LFS_POINTER = "a Git LFS pointer", "fetch the real file with `git lfs pull`"
WEB_PAGE = "a web page", "download the raw file, not the page that shows it"


def find_lookalike(data: bytes, by_prefixes: Mapping[tuple[bytes, ...], Lookalike]) -> Lookalike | None:
    """The prefixes are in lower case, and may follow a byte order mark and white space."""
    start = data[:START_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return next((lookalike for prefixes, lookalike in by_prefixes.items() if start.startswith(prefixes)), None)
