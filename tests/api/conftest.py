import sys

import onnx
import pytest
from models import parse

from onnxjit.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line beside a model, and gives its exit status and what it printed."""
    text = "m (float[n,3] x, int64[n] k) => (float[n,3] y, int64[n] j) { y = Neg(x) j = Neg(k) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["onnxjit", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr()

    return command
