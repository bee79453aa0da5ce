from typing import NamedTuple

import native
import pytest

from onnxjit import compiler
from onnxjit.emit.program import emit_program
from onnxjit.lower.steps import Procedure
from onnxjit.plan.outline import Outline, outline


class Planned(NamedTuple):
    compiled: native.Compiled
    procedure: Procedure
    outline: Outline


@pytest.fixture
def planned(monkeypatch):
    """Compiles a function of lazy tensors, and shows its plan."""

    def compile_and_outline(function, *inputs, parallel=False):
        procedures = []

        def emit(procedure, *arguments, **options):
            procedures.append(procedure)
            return emit_program(procedure, *arguments, **options | {"parallel": parallel})

        monkeypatch.setattr(compiler, "emit_program", emit)
        compiled, [procedure] = native.Compiled(function, *inputs), procedures
        return Planned(compiled, procedure, outline(procedure, parallel=parallel, sizes={}))

    return compile_and_outline
