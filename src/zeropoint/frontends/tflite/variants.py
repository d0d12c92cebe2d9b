"""The table of the translations by which an arithmetic departs from the usual rules."""

from collections.abc import Callable, Sequence

from zeropoint.frontends.tflite.context import RULES, Context, Translation
from zeropoint.ir import Value

VARIANTS: dict[tuple[str, str], Translation] = {}


def variant(arithmetic: str, name: str) -> Callable[[Translation], Translation]:
    """Register an arithmetic's own translation of an operator. It may fall back on `RULES[name].translate`."""

    def register(translate: Translation) -> Translation:
        VARIANTS[arithmetic, name] = translate
        return translate

    return register


def usual(c: Context) -> Value:
    """The result of an operator that has one, by the translation that serves where an arithmetic has no other."""
    result = RULES[c.name].translate(c)
    (y,) = result if isinstance(result, Sequence) else [result]
    assert isinstance(y, Value)
    return y
