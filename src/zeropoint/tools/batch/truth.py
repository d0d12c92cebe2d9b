"""The true class of each file, from the names of its folders or from a table."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from zeropoint.errors import InvalidInput, located
from zeropoint.tools.data.tables import DELIMITERS, named_columns, read_rows
from zeropoint.tools.files import read_text

Truth = tuple[int, ...]
"""The classes that count as right. Several can have one name, as ImageNet's two cranes do."""

_FILE_TITLES = "file filename path filepath image imageid id".split()
_CLASS_TITLES = "truth label class classid target category".split()
_NUMBER = re.compile(r"([0-9]{1,9})(?:\.0+)?")
_SYNSET = re.compile(r"(n[0-9]{8})[ ,:]\s*(.*)")


class Classes:
    """Finds a class by its whole label, else by its number, else by one of the names that its label lists."""

    def __init__(self, labels: Sequence[str], count: int | None) -> None:
        self._count = count
        self._labels: dict[str, list[int]] = defaultdict(list)
        self._names: dict[str, list[int]] = defaultdict(list)
        for index, label in enumerate(map(_folded, labels)):
            self._labels[label].append(index)
            for name in set(_SYNSET.sub(r"\1,\2", label).split(",")):
                self._names[name.strip()].append(index)

    def find(self, text: str) -> Truth:
        key = _folded(text)
        if key not in self._labels and (match := _NUMBER.fullmatch(key)):
            return (int(match[1]),) if self._count is None or int(match[1]) < self._count else ()
        return tuple(self._labels.get(key) or self._names.get(key, ())) if key else ()


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().replace("_", " ").split())


def truth_from_folders(names: Sequence[str], classes: Classes) -> dict[str, Truth]:
    """The class of a file is that of the outermost folder around it that names one."""
    found = {
        folder: next(filter(None, map(classes.find, folder.split("/"))), ())
        for folder in set(map(posixpath.dirname, names))
    }
    return {name: truth for name in names if (truth := found[posixpath.dirname(name)])}


def truth_from_table(path: Path, names: Sequence[str], classes: Classes) -> tuple[dict[str, Truth], list[str]]:
    """Reads lines of a file's name and its class. A note counts those, below any header, that name no file."""
    text, files = read_text(path, "the true classes"), _Files(names)
    truths: dict[str, Truth] = {}
    with located(path):
        pairs = _pairs(text, files)
        listed = [(line, found, label) for line, name, label in pairs if (found := files.find(name))]
        if not listed:
            raise InvalidInput("no line starts with a file of the folder", f"write lines such as: {names[0]},3")
        for line, found, label in listed:
            with located(f"line {line}"):
                if len(found) > 1:
                    raise InvalidInput(f"it may mean {found[0]} or {found[1]}", "give the path within the folder")
                if not (truth := classes.find(label)):
                    raise InvalidInput(f"{label!r} is no class of the model", "give its number, or one of --labels")
                if truths.setdefault(found[0], truth) != truth:
                    raise InvalidInput(f"an earlier line gives {found[0]} another class")
    skipped = sum(line > listed[0][0] for line, _, _ in pairs) + 1 - len(listed)
    return truths, [f"{skipped:,} line(s) of {path} name no file of the folder"] if skipped else []


def _pairs(text: str, files: "_Files") -> list[tuple[int, str, str]]:
    """The number, the file and the class of each line. Without a header, the delimiter is what finds most files."""
    if rows := named_columns(text, _FILE_TITLES, _CLASS_TITLES):
        return [(line, name, label) for line, (name, label) in rows]
    tables = [
        [
            (line, name, " ".join(rest if delimiter == " " else rest[:1]))
            for line, (name, *rest) in read_rows(text, delimiter)
        ]
        for delimiter in f"{DELIMITERS} "
    ]
    return max(tables, key=lambda table: sum(bool(files.find(name)) for _, name, _ in table))


class _Files:
    """Finds files by their path in the folder, with anything before it; else by their name, even without a suffix."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths: dict[str, list[str]] = defaultdict(list)
        self._short: dict[str, list[str]] = defaultdict(list)
        for name in names:
            path = unicodedata.normalize("NFC", name)
            self._paths[path].append(name)
            base = posixpath.basename(path)
            for short in {base, posixpath.splitext(base)[0], posixpath.splitext(path)[0]}:
                self._short[short].append(name)

    def find(self, text: str) -> list[str]:
        parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        return next(filter(None, map(self._paths.get, endings)), None) or self._short.get(endings[0], [])
