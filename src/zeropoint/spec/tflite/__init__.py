"""Cases as .tflite models, and .tflite models as cases."""

from zeropoint.spec.tflite.cases import case_of
from zeropoint.spec.tflite.models import tflite_of

__all__ = ["case_of", "tflite_of"]
