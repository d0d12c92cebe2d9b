import functools
from pathlib import Path

import pytest
from support.commands import run_command


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `zeropoint` with the given arguments, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(run_command, capsys)


@pytest.fixture
def saved(cli):
    """Writes a model into that folder."""

    def save(model):
        Path("m.tflite").write_bytes(bytes(model))
        return "m.tflite"

    return save


@pytest.fixture
def backend_flags(backend):
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in backend.items()]
