"""Files that name a model's classes, one to a line."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from zeropoint.errors import InvalidInput
from zeropoint.tools.files import reading

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,;]\s*|\.?\s+)(\S.*)")
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|unlabell?ed|\?\?\?)[\W_]*", re.IGNORECASE)


def read_labels(path: Path) -> list[str]:
    """The labels in the order of their classes. If the lines are numbered from 0 or 1, the numbers give that order."""
    with reading(path, "the labels as UTF-8 text") as file:
        text = file.read().decode("utf-8-sig")
        if "\0" in text:
            raise InvalidInput("this is not UTF-8 text: it has zero bytes", "save the labels as UTF-8")
        lines = [line.strip() for line in text.strip().splitlines()]
        if not lines:
            raise InvalidInput("there are no labels in it")
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    numbered = sorted((int(match[1]), match[2]) for match in matches if match)
    if any([number for number, _ in numbered] == list(range(first, first + len(matches))) for first in (0, 1)):
        return [label for _, label in numbered]
    return lines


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
