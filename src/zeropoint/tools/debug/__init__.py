"""Finding out why a device disagrees. Each function returns data, which the command of the same name prints."""

from zeropoint.tools.debug.comparison import Diff, diff
from zeropoint.tools.debug.explanation import Explanation, explain
from zeropoint.tools.debug.findings import Difference, Finding
from zeropoint.tools.debug.tracing import Trace, trace

__all__ = ["Diff", "Difference", "Explanation", "Finding", "Trace", "diff", "explain", "trace"]
