"""The arguments and options that commands share. A command gives each the default that `zeropoint.load` has."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zeropoint import limits
from zeropoint.errors import InvalidInput

if TYPE_CHECKING:
    from zeropoint.tools.data.photos import Normalization

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.", readable=False, show_default=False)]
Runs = Annotated[
    list[Path], typer.Argument(metavar="INPUT", help="Photos, or .npy, .npz or raw .bin files.", readable=False)
]
_ONE_RUN = typer.Argument(metavar="INPUT", help="The files of one run, as for `run`.", readable=False)
OneRun = Annotated[list[Path], _ONE_RUN]
OptionalRun = Annotated[list[Path] | None, _ONE_RUN]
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

Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="The classes' names, one to a line.", readable=False)
]
Top = Annotated[int, typer.Option("--top", metavar="N", min=1, help="The number of classes to show.")]
Mean = Annotated[
    str | None,
    typer.Option("--mean", metavar="M[,M,M]", help="A photo becomes (pixel - mean) / std, for pixels from 0 to 255."),
]
Std = Annotated[str | None, typer.Option("--std", metavar="S[,S,S]", help="Like --mean: one value, or one a channel.")]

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
LoopTimeout = Annotated[
    float, typer.Option("--loop-timeout", metavar="SECONDS", help="The time that a loop in the model may take.")
]
LOOP_SECONDS = limits.LOOP_SECONDS

Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write a page with charts.", readable=False)
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def parse_normalization(mean: str | None, std: str | None) -> "Normalization":
    from zeropoint.tools.data.photos import Normalization

    return Normalization(_numbers("--mean", mean), _numbers("--std", std))


def _numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InvalidInput(f"{option} takes numbers separated by commas, not {text!r}") from None


def parse_sizes(sizes: list[str] | None) -> dict[str, int]:
    pairs = [text.rpartition("=") for text in sizes or []]
    for name, sign, size in pairs:
        if not (name and size.isdecimal()):
            raise InvalidInput(
                f"--size takes a name and a number, as in sequence_length=128, not {name + sign + size!r}"
            )
    return {name: int(size) for name, _, size in pairs}
