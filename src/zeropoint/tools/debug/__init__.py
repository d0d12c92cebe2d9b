"""`trace`, `diff` and `explain`: finding out why a device disagrees."""

from zeropoint.tools.debug.comparison import diff

__all__ = ["diff"]
