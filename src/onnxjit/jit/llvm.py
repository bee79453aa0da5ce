"""From a routine's text to an object file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from onnxjit.jit.builder import Routine
from onnxjit.jit.target import Target


def object_code(routine: Routine) -> bytes:
    return _object_code(routine.text, routine.target)


def assembly(routine: Routine) -> str:
    with _optimized(routine.text, routine.target) as module:
        return str(_machine(routine.target).emit_assembly(module))


@lru_cache(maxsize=512)
def _object_code(text: str, target: Target) -> bytes:
    with _optimized(text, target) as module:
        return bytes(_machine(target).emit_object(module))


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(
        f"{target.architecture}-unknown-linux-gnu"
    ).create_target_machine(
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@contextmanager
def _optimized(text: str, target: Target) -> Iterator[llvm.ModuleRef]:
    """A module that outlived its context, as after Ctrl-C, would crash when it is collected."""
    machine = _machine(target)
    header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()  # on bad IR, LLVM's assertions would abort the process
        _tidy(module, machine)
        yield module


def _tidy(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Kernels arrive vectorised and hoisted, so this is all that is left to do."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    with llvm.create_pipeline_tuning_options(2) as options:
        with llvm.create_pass_builder(machine, options) as pass_builder:
            passes.run(module, pass_builder)
    NewPassManager._dispose(passes)  # its own destructor never runs
    passes.detach()
