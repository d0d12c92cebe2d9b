"""Tables in text, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Sequence

from zeropoint.errors import InvalidInput

DELIMITERS = ",;\t"

Rows = list[tuple[int, list[str]]]
"""The number and the cells of each line that has any."""


def read_rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InvalidInput(f"line {reader.line_num} is not a row of a table: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def named_columns(text: str, *titles: Sequence[str]) -> Rows | None:
    """Below a header that has them all, a column for each list of titles. Titles are lower case, letters only."""
    for delimiter in DELIMITERS:
        rows = read_rows(text, delimiter)
        for position, (_, cells) in enumerate(rows[:5]):  # A caption may come first.
            header = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
            columns = [next((header.index(name) for name in names if name in header), -1) for names in titles]
            if min(columns) >= 0 and len(set(columns)) == len(titles):
                return [(line, ["".join(row[c : c + 1]) for c in columns]) for line, row in rows[position + 1 :]]
    return None
