"""`zeropoint blame`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zeropoint.cli import options, photo_options
from zeropoint.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    import numpy as np


def blame(
    model: options.Model,
    files: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, or .npy, .npz or raw .bin files.", readable=False)
    ],
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The number of operators in the table.")] = 20,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.", readable=False)
    ] = None,
    mean: photo_options.Mean = None,
    std: photo_options.Std = None,
    backend: options.Backend = "native",
    target: options.Target = "host",
    threads: options.Threads = 1,
    arithmetic: options.Arithmetic = None,
    as_json: options.Json = False,
) -> None:
    """Find where quantization loses accuracy.

    Each operator is run again in float32 on its own quantized inputs, and they are ranked by the error that each
    adds. Give inputs like those that the model will meet, as `run` takes them.
    """
    from zeropoint.api import load
    from zeropoint.tools.blame import blame
    from zeropoint.tools.blame_report import COLUMNS, remarks, row, verdict, write_blame_page
    from zeropoint.tools.files import refuse_to_overwrite
    from zeropoint.tools.inputs import read_cases
    from zeropoint.tools.photos import Normalization

    normalization = Normalization(photo_options.numbers("--mean", mean), photo_options.numbers("--std", std))
    refuse_to_overwrite(html, [model, *files])
    session, notes = load(model, "reference", arithmetic=arithmetic), dict[str, None]()

    def runs() -> Iterator[list["np.ndarray"]]:
        for case in read_cases(session, files, normalization):
            notes.update(dict.fromkeys(case.notes))
            yield case.arrays

    report = blame(model, runs(), arithmetic, backend, target, threads)
    if html:
        write_blame_page(html, report)
    if as_json:
        print_json({**vars(report), "notes": list(notes)})
        return
    for note in notes:
        say(note)
    say(f"{report.model}, {report.runs} run(s): the error that each operator adds, against itself in float32")
    print_table([COLUMNS, *map(row, report.ranking[:top])], "><>>>>>")
    if len(report.ranking) > top:
        say(f"and {len(report.ranking) - top} more, which --top shows")
    for line in ["", *map(verdict, report.ranking[:1]), *remarks(report)]:
        say(line)
