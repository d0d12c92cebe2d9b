"""Rules that are written as formulas over terms."""

import functools
import warnings
from collections.abc import Callable, Sequence

from zeropoint.arithmetic import Element
from zeropoint.errors import ModelWarning
from zeropoint.frontends.tflite import schema
from zeropoint.frontends.tflite.context import Context, rule
from zeropoint.ir import Value
from zeropoint.ops.checks import expect_dtype
from zeropoint.ops.terms import Term

Formula = Callable[..., Term | Sequence[Term]]
"""Takes the context, and then a term for each input."""


def composite(
    name: str,
    version: int,
    inputs: int | tuple[int, int | None] = 1,
    options: schema.Options = schema.NO_OPTIONS,
    dtypes: Sequence[str] = (),
) -> Callable[[Formula], Formula]:
    """Register a formula as a rule. If there are `dtypes`, the first input must have one of them."""

    def register(formula: Formula) -> Formula:
        @rule(name, version, inputs, options)
        @functools.wraps(formula)
        def translate(c: Context) -> list[Value]:
            terms = [Term(c.builder, value) for value in c.inputs()]
            if dtypes:
                expect_dtype("input", terms[0].element, dtypes)
            result = formula(c, *terms)
            values = [term.value for term in ([result] if isinstance(result, Term) else result)]
            for value, record in zip(values, c.record.outputs, strict=False):
                warn_if_unlike(c, value.element, record.element())
            return values

        return formula

    return register


def copied(c: Context, x: Value) -> Value:
    """The stored values of an input under the output's quantization, as LiteRT's data-moving kernels take them."""
    warn_if_unlike(c, x.element, c.output)
    return c.stored(x, c.output)


def warn_if_unlike(c: Context, source: Element, declared: Element) -> None:
    if source != declared and source.dtype == declared.dtype and source.is_quantized and declared.is_quantized:
        message = f"{c.record.origin} copies stored values from {source} to {declared}, which changes their meaning"
        warnings.warn(message, ModelWarning, stacklevel=2)


def is_named(c: Context, name: str) -> bool:
    return c.record.origin.name == name
