"""`inspect` under its earlier name."""

from zeropoint.frontends.files import ModelSource
from zeropoint.runtime.options import Options
from zeropoint.tools import Description, inspect


def describe(model: ModelSource, options: Options, arithmetic: str | None = None) -> Description:
    return inspect(model, arithmetic=arithmetic, **vars(options))
