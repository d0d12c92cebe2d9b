"""`zeropoint run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zeropoint.cli import options
from zeropoint.cli.output import print_json, print_table, say
from zeropoint.errors import InvalidInput, located

if TYPE_CHECKING:
    from zeropoint.tools.results import Ranked, Summary

_MOST_PRINTED_VALUES = 64
_MOST_PRINTED_ROWS = 16


def run(
    model: options.Model,
    files: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Photos, or .npy, .npz or raw .bin files.", readable=False)
    ],
    label_file: Annotated[
        Path | None, typer.Option("--labels", metavar="FILE", help="The classes' names, one to a line.", readable=False)
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The number of classes to show.")] = 5,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs as out0, out1...", readable=False),
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(metavar="M[,M,M]", help="A photo becomes (pixel - mean) / std, for pixels from 0 to 255."),
    ] = None,
    std: Annotated[
        str | None, typer.Option(metavar="S[,S,S]", help="Like --mean: one value, or one a channel.")
    ] = None,
    backend: options.Backend = "native",
    target: options.Target = "host",
    threads: options.Threads = 1,
    arithmetic: options.Arithmetic = None,
    strict: options.Strict = False,
    as_json: options.Json = False,
) -> None:
    """Run a model on photos or arrays.

    A model with one input runs once for each file. Any other takes a file for each input, or .npz files that hold
    them all. Whatever is assumed about a file is shown with its result.
    """
    from zeropoint.api import load
    from zeropoint.tools.inputs import read_cases
    from zeropoint.tools.labels import read_labels
    from zeropoint.tools.photos import Normalization
    from zeropoint.tools.results import labels_for, save_outputs, summarize

    normalization = Normalization(_numbers("--mean", mean), _numbers("--std", std))
    sources = [model, *files, *([label_file] if label_file else [])]
    if output and os.path.realpath(output) in map(os.path.realpath, sources):
        raise InvalidInput(f"{output} is one of the files to read", "save the outputs under another name")
    session = load(model, backend, target, threads, arithmetic, strict)
    labels: list[str] = []
    notes: list[str] = []
    if label_file:
        labels = read_labels(label_file)
        with located(label_file):
            labels, notes = labels_for(session, labels)

    results, runs = [], []
    for case in read_cases(session, files, normalization):
        with located(case):
            outputs = session.run(*case.arrays)
            results.append((list(map(str, case.files)), case.notes, summarize(session, outputs, top, labels)))
        if output:
            runs.append(outputs)
    if output:
        save_outputs(output, runs)

    if as_json:
        cases = [dict(zip(("inputs", "notes", "outputs"), result, strict=True)) for result in results]
        print_json({"model": str(model), "notes": notes, "results": cases})
        return
    for note in notes:
        say(f"{label_file}: {note}")
    for number, (names, remarks, summaries) in enumerate(results):
        if number:
            say()
        say(", ".join(names))
        for remark in remarks:
            say(f"  {remark}")
        for index, summary in enumerate(summaries):
            _print_summary(index, summary)
    if output:
        say(f"saved {', '.join(f'out{index}' for index in range(len(session.outputs)))} in {output}")


def _numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InvalidInput(f"{option} takes numbers separated by commas, not {text!r}") from None


def _print_summary(index: int, summary: "Summary") -> None:
    say(f"output {index} ({summary.name!r}): {summary.dtype}{list(summary.shape)}")
    if summary.minimum is None or summary.maximum is None:
        return
    probabilities = summary.top and 0 <= summary.minimum <= summary.maximum <= 1
    if not probabilities:
        say(f"  from {summary.minimum:.6g} to {summary.maximum:.6g}, mean {summary.mean:.6g}")
    if 0 < len(summary.top) <= _MOST_PRINTED_ROWS:
        for row, ranked in enumerate(summary.top):
            if len(summary.top) > 1:
                say(f"  row {row}")
            _print_ranked(ranked, ["score", "class"] if probabilities else ["largest", "index"], ".4f")
    elif summary.values is not None and summary.values.size <= _MOST_PRINTED_VALUES and not _is_labelled(summary):
        for line in str(summary.values.squeeze()).splitlines():
            say(f"  {line}")
    elif summary.most_frequent:
        _print_ranked(summary.most_frequent, ["share", "class"], ".1%")


def _is_labelled(summary: "Summary") -> bool:
    return any(entry.label is not None for entry in summary.most_frequent)


def _print_ranked(ranked: list["Ranked"], titles: list[str], style: str) -> None:
    rows = [[format(entry.score, style), entry.index, entry.label or ""] for entry in ranked]
    print_table([[*titles, ""], *rows], ">><", indent=2)
