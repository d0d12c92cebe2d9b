"""`inspect` under its earlier name."""

from zeropoint.tools.describe import describe as describe_onnx

__all__ = ["describe_onnx"]
