"""The options of the commands that take photos and name classes."""

from pathlib import Path
from typing import Annotated

import typer

from zeropoint.errors import InvalidInput

Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="The classes' names, one to a line.", readable=False)
]
Top = Annotated[int, typer.Option("--top", metavar="N", min=1, help="The number of classes to show.")]
Mean = Annotated[
    str | None,
    typer.Option("--mean", metavar="M[,M,M]", help="A photo becomes (pixel - mean) / std, for pixels from 0 to 255."),
]
Std = Annotated[str | None, typer.Option("--std", metavar="S[,S,S]", help="Like --mean: one value, or one a channel.")]


def numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InvalidInput(f"{option} takes numbers separated by commas, not {text!r}") from None
