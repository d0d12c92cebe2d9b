"""Random valid uses of each .tflite operator, with data, within what LiteRT's reference kernels survive."""

import importlib
import pkgutil

from support.random_operators.basics import GENERATORS, between, channel_count, pick, real, result, scale_near, tensor

__all__ = ["GENERATORS", "between", "channel_count", "pick", "real", "result", "scale_near", "tensor"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
