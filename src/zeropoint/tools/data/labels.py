"""Files that name a model's classes."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from zeropoint.errors import InvalidInput, located
from zeropoint.tools.data.tables import named_columns
from zeropoint.tools.files import read_text

_NUMBERED = re.compile(r'"?([0-9]{1,9})"?(?:\s*[:,;]\s*|\.?\s+)(\S.*)')
_NUMBER_TITLES = "index idx id classid number".split()
_LABEL_TITLES = "displayname label name classname class".split()
_QUOTED = re.compile(r'^"([^"]*)"$')
_LITERAL = re.compile(r"""\[\s*["'[]|\{\s*["'0-9]""")
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|unlabell?ed|\?\?\?)[\W_]*", re.IGNORECASE)


def read_labels(path: Path) -> list[str]:
    """The labels in the order of their classes: lines, which may be numbered; a table; a list or a dictionary."""
    text = read_text(path, "the labels").strip()
    with located(path):
        if not text:
            raise InvalidInput("there are no labels in it")
        lines = _literal_lines(text) or _table_lines(text) or [line.strip() for line in text.splitlines()]
    filled = [line for line in lines if line]
    return _by_number(filled) or (len(filled) > 2 and _is_header(filled[0]) and _by_number(filled[1:])) or lines


def _literal_lines(text: str) -> list[str] | None:
    """The lines for JSON or Python: a list, a dictionary by class number, or a configuration with `id2label`."""
    if not _LITERAL.match(text):
        return None
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            found = parse(text)
            if isinstance(found, list):
                return list(map(_label, found))
            if isinstance(found, dict):
                return [f"{int(key)}: {_label(names)}" for key, names in found.get("id2label", found).items()]
    raise InvalidInput("it starts like JSON, but is no list of labels, nor a dictionary from class numbers to labels")


def _table_lines(text: str) -> list[str]:
    rows = named_columns(text, _NUMBER_TITLES, _LABEL_TITLES) or []
    return [f"{number} {label}" for _, (number, label) in rows]


def _label(names: str | list[str]) -> str:
    return names if isinstance(names, str) else ", ".join(names)


def _is_header(line: str) -> bool:
    return not _NUMBERED.fullmatch(line) and not _BACKGROUND.fullmatch(line)


def _by_number(lines: Sequence[str]) -> list[str] | None:
    """Numbers count from 0 or 1. Those from 0 may leave gaps, as COCO's do; others may be labels, such as `5 euro`."""
    numbered = {int(match[1]): match[2] for line in lines if (match := _NUMBERED.fullmatch(line))}
    if len(numbered) != len(lines) or not lines:
        return None
    classes = range(min(numbered), max(numbered) + 1)
    if classes != range(1, len(lines) + 1) and not (classes.start == 0 and len(classes) <= 2 * len(lines)):
        return None
    return [_QUOTED.sub(r"\1", numbered.get(number, "")) for number in classes]


def fit_labels(labels: Sequence[str], counts: Collection[int]) -> tuple[list[str], list[str]]:
    """The labels for one of these numbers of classes, and a note if they had to change to fit it."""
    if len(labels) in counts:
        return list(labels), []
    named = [label for label in labels if label]
    if len(named) in counts:
        return named, ["skipped the empty lines among the labels"]
    if len(named) == len(labels):  # Otherwise the empty lines leave it open which labels are off by one.
        has_background = _BACKGROUND.fullmatch(labels[0])
        if has_background and len(labels) - 1 in counts:
            return named[1:], [f"dropped the first label, {labels[0]!r}, since the model has one class fewer"]
        if not has_background and len(labels) + 1 in counts:
            return ["background", *named], ["assumed that class 0 is the background, since the labels are one short"]
    if not counts:
        raise InvalidInput("the model has no output of class scores or class numbers to label")
    classes = " or ".join(map(str, sorted(counts)))
    raise InvalidInput(f"there are {len(labels)} labels, but the model has {classes} classes", "give one to a line")
