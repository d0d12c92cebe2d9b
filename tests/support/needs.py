"""What tests need from outside the repository. A missing thing skips the test, or fails it in CI."""

import importlib
import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        missing(f"../shared/{relative}")
    return path


def peer(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(f"the Python package {module}")
