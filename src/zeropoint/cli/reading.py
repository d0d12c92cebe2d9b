"""The input files of the commands that look inside a run. They are read exactly as `run` reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from zeropoint.api import load
from zeropoint.cli.options import parse_normalization
from zeropoint.tools.data.conventions import normalization_for
from zeropoint.tools.data.inputs import Case, expect_photo, has_photo, read_cases, read_one_case


class Reader:
    def __init__(
        self, model: Path, files: Sequence[Path], mean: str | None, std: str | None, arithmetic: str | None
    ) -> None:
        given = parse_normalization(mean, std)
        expect_photo(files, given)
        self._files, self._session = files, load(model, "reference", arithmetic=arithmetic)
        self._normalization, self._notes = normalization_for(model, self._session, given, has_photo(files))

    def runs(self) -> Iterator[Case]:
        return map(self._with_notes, read_cases(self._session, self._files, self._normalization))

    def one_run(self) -> Case:
        return self._with_notes(read_one_case(self._session, self._files, self._normalization))

    def _with_notes(self, case: Case) -> Case:
        return replace(case, notes=self._notes + case.notes)


def optional_run(
    model: Path, files: Sequence[Path] | None, mean: str | None, std: str | None, arithmetic: str | None
) -> Case | None:
    if files:
        return Reader(model, files, mean, std, arithmetic).one_run()
    expect_photo((), parse_normalization(mean, std))
    return None
