"""The arguments and options that commands share. A command gives each the default that `zeropoint.load` has."""

from pathlib import Path
from typing import Annotated

import typer

from zeropoint.errors import InvalidInput

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.", readable=False, show_default=False)]
InputFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        metavar="FILE",
        help="A file that `run` would take; repeat it for each input. By default, seeded random values.",
        readable=False,
    ),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size", metavar="NAME=N", help="The size of a symbolic dimension of an ONNX model; may be repeated."
    ),
]

Backend = Annotated[
    str, typer.Option("--backend", metavar="NAME", help="native (generated machine code) or reference (NumPy).")
]
Target = Annotated[
    str, typer.Option("--target", metavar="NAME", help="The instruction set; host is the best that this CPU has.")
]
Threads = Annotated[int, typer.Option("--threads", metavar="N", help="The number of threads for one run.")]
Arithmetic = Annotated[
    str | None,
    typer.Option("--arithmetic", metavar="NAME", help="The rounding rules; by default, those of the model's format."),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Refuse an operator without a native kernel, rather than run it in NumPy.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def parse_sizes(sizes: list[str] | None) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in sizes or []]
    for name, sign, size in pairs:
        if not (name and size.isdecimal()):
            raise InvalidInput(
                f"--size takes a name and a number, as in sequence_length=128, not {name + sign + size!r}"
            )
    return {name: int(size) for name, _, size in pairs}
