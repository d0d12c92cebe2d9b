"""Translation of the elementwise operations."""

from zeropoint import ops
from zeropoint.frontends.nnapi.context import Context, rule
from zeropoint.frontends.nnapi.signatures import NUMBER
from zeropoint.ir import Value

_ARITHMETIC = {"ADD": ops.Add, "SUB": ops.Subtract, "MUL": ops.Multiply}


@rule("ADD SUB MUL", NUMBER, "first:T/1-4 second:T/1-4 activation -> output:T")
def _arithmetic(c: Context) -> Value:
    return c(_ARITHMETIC[c.name](c.output, c.activation), c["first"], c["second"])
