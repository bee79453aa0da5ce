"""From a routine's text to an object file, or to PTX for a GPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from ctypes import string_at
from functools import cache, lru_cache

import llvmlite.binding as llvm
from llvmlite.binding import ffi
from llvmlite.binding.newpassmanagers import NewPassManager

from onnxjit.jit.builder import Routine
from onnxjit.jit.target import X86, Target
from onnxjit.runtime.threads import available_cores, start_helpers

_MOST_THREADS = 8
"""Only the last part of the work runs side by side, so more would wait."""
_idle_machines: dict[Target, list[llvm.TargetMachine]] = {}


def object_code(routine: Routine) -> bytes:
    return _object_code(routine.text, routine.target)


def object_codes(routines: Sequence[Routine]) -> Iterator[bytes]:
    """The same for each, in order, on several cores.

    An executor would refuse work once the main thread has ended, while others may still compile.
    """
    _register_targets()  # which rewrites tables that the threads will read
    jobs = [(routine, Future[bytes]()) for routine in routines]
    unclaimed = iter(jobs)

    def work() -> None:
        for routine, code in unclaimed:
            try:
                code.set_result(object_code(routine))
            except Exception as failure:
                code.set_exception(failure)

    threads = start_helpers(work, min(available_cores(), len(jobs), _MOST_THREADS))
    if not threads:
        work()
    try:
        yield from (code.result() for _, code in jobs)
    finally:
        jobs.clear()
        for thread in threads:
            thread.join()


def assembly(routine: Routine) -> str:
    with _machine(routine.target) as machine, _optimized(routine.text, machine) as module:
        return str(machine.emit_assembly(module))


def ptx(routine: Routine, libdevice: Callable[[], bytes]) -> str:
    """`libdevice` gives the bitcode of NVIDIA's mathematical functions, if any are called."""
    with _machine(routine.target) as machine, _optimized(routine.text, machine) as module:
        if any(function.name.startswith("__nv_") for function in module.functions):
            _link(module, libdevice(), machine)
        return str(machine.emit_assembly(module))


def _link(module: llvm.ModuleRef, bitcode: bytes, machine: llvm.TargetMachine) -> None:
    """Take in those of a library's functions that the module calls."""
    own = {function.name for function in module.functions if not function.is_declaration}
    library = llvm.parse_bitcode(bitcode, module._context)
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in own:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_always_inliner_pass()
    _run(passes, module, machine)


@lru_cache(maxsize=512)
def _object_code(text: str, target: Target) -> bytes:
    with _machine(target) as machine, _optimized(text, machine) as module:
        return _emit_object(machine, module)


def _emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """As `machine.emit_object`, but outside llvmlite's one lock for all of LLVM.

    That is safe because no other thread uses this machine, or this module's context.
    """
    with ffi.OutputString() as problem:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, problem)
        if not buffer:
            raise RuntimeError(str(problem))
    try:
        return string_at(
            ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        )
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@contextmanager
def _machine(target: Target) -> Iterator[llvm.TargetMachine]:
    """Lends one to a single thread. They are kept, since each is slow to warm up."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    yield machine
    idle.append(machine)


@cache
def _register_targets() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _new_machine(target: Target) -> llvm.TargetMachine:
    _register_targets()
    if target.is_gpu:
        return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(target.cpu)
    # LLVM uses these only where it is asked to. Haswell takes PREFETCHW for a NOP.
    by_request = {"xsave"} if target.architecture == X86 else set()
    by_request |= {"prfchw"} if "avx2" in target.features else set()
    return llvm.Target.from_triple(
        f"{target.architecture}-unknown-linux-gnu"
    ).create_target_machine(
        features=",".join(f"+{feature}" for feature in sorted(target.features | by_request)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@contextmanager
def _optimized(text: str, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    """A module that outlived its context, as after Ctrl-C, would crash when it is collected."""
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
    _run(passes, module, machine)


def _run(passes: NewPassManager, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    with llvm.create_pipeline_tuning_options(2) as options:
        with llvm.create_pass_builder(machine, options) as pass_builder:
            passes.run(module, pass_builder)
    NewPassManager._dispose(passes)  # its own destructor never runs
    passes.detach()
