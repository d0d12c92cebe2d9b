"""Printing. Names and labels come from users' files, so nothing here interprets markup or passes on an escape."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from zeropoint.tools.plain import plain

FORMAT_VERSION = 1
"""Of every JSON report. It rises when a field goes away or changes its meaning, not when one is added."""

_TYPOGRAPHIC = "\u00a0\u202f\u3000\u200c\u200d"  # Spaces and joiners of ordinary text, which `isprintable` rejects.


def printable(text: object) -> str:
    """The text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(
        c if c.isprintable() or c in _TYPOGRAPHIC else c.encode("unicode_escape").decode() for c in str(text)
    )


def say(line: str = "") -> None:
    print(printable(line))


def print_table(rows: Iterable[Sequence[object]], align: str, indent: int = 0) -> None:
    """Print rows in columns, which `align` marks with < or >. No cell is cut or wrapped, in a terminal or a pipe."""
    from rich.cells import cell_len

    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [cell + gap if side == "<" else gap + cell for cell, gap, side in zip(row, gaps, align, strict=True)]
        print((" " * indent + "  ".join(cells)).rstrip())


def print_json(report: Any) -> None:
    """Print a mapping or a dataclass as one JSON object with a `format_version`."""
    print(json.dumps({"format_version": FORMAT_VERSION, **plain(report)}, indent=2, allow_nan=False))
