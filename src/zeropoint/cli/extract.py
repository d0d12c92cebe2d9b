"""`zeropoint extract`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from zeropoint.cli import options, photo_options
from zeropoint.cli.output import print_json, say
from zeropoint.errors import InvalidInput


def extract(
    model: options.Model,
    operators: Annotated[
        str,
        typer.Option("--operators", "--op", metavar="N[-M]", help="An operator's number, or a range with both ends."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .tflite or .mod.py file.", readable=False)
    ],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT...]", help="What `run` takes for one run. By default, seeded random values.", readable=False
        ),
    ] = None,
    mean: photo_options.Mean = None,
    std: photo_options.Std = None,
    arithmetic: options.Arithmetic = None,
    as_json: options.Json = False,
) -> None:
    """Cut operators out of a model, as a small test.

    The test's inputs and expected outputs are what those operators take and give when the whole model runs. A spec
    holds them itself, and a .tflite file gets an .npz file beside it.
    """
    from zeropoint.api import load
    from zeropoint.tools.extract import destinations, extract
    from zeropoint.tools.files import refuse_to_overwrite
    from zeropoint.tools.inputs import read_one_case
    from zeropoint.tools.photos import Normalization

    if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", operators)):
        raise InvalidInput(f"--operators takes a number or a range such as 4-7, not {operators!r}")
    normalization = Normalization(photo_options.numbers("--mean", mean), photo_options.numbers("--std", std))
    for path in destinations(output):
        refuse_to_overwrite(path, [model, *(files or [])])
    case = read_one_case(load(model, "reference", arithmetic=arithmetic), files, normalization) if files else None
    notes = case.notes if case else ["the model ran on seeded random values"]
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1)
    result = extract(model, numbers, case.arrays if case else None, arithmetic)
    written = list(map(str, result.save(output)))

    if as_json:
        tensors = {
            side: [{"tensor": x.index, "name": x.name, "dtype": x.dtype, "shape": x.shape} for x in records]
            for side, records in [("inputs", result.graph.inputs), ("outputs", result.graph.outputs)]
        }
        numbered = [{"operator": origin.index, "name": origin.name} for origin in result.operators]
        about = {"model": str(model), "arithmetic": result.arithmetic, "notes": notes, "files": written}
        print_json({**about, "operators": numbered, **tensors})
        return
    for line in [*notes, *map(str, result.operators)]:
        say(line)
    for side, records in [("in", result.graph.inputs), ("out", result.graph.outputs)]:
        for position, x in enumerate(records):
            say(f"{side}{position}: {x}, {x.dtype}{list(x.shape)}")
    say(f"wrote {' and '.join(written)}, with outputs by the arithmetic {result.arithmetic}")
