"""What the arithmetics' own translations share."""

from collections.abc import Sequence

from zeropoint.frontends.tflite.context import RULES, Context
from zeropoint.ir import Value


def usual(c: Context) -> Value:
    """The result of an operator that has one, by the translation that serves where an arithmetic has no other."""
    result = RULES[c.record.origin.name].translate(c)
    (y,) = result if isinstance(result, Sequence) else [result]
    assert isinstance(y, Value)
    return y
