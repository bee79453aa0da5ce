"""What each step reads and writes, and so which steps it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass

from onnxjit import dims
from onnxjit.dims import Dim, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.attention import Attention
from onnxjit.kernels.base import Kernel
from onnxjit.kernels.dense import DenseKernel
from onnxjit.kernels.depthwise import Depthwise
from onnxjit.kernels.fed_depthwise import FedDepthwise
from onnxjit.kernels.library import LibraryProduct
from onnxjit.kernels.nest import Nest
from onnxjit.kernels.scatter import NextSeed
from onnxjit.kernels.slabs import MatrixKernel
from onnxjit.kernels.winograd import Winograd
from onnxjit.lower.steps import Buffer, CallHost, Home, Launch, Step, with_nested
from onnxjit.tensor import OBJECT


def prerequisites(steps: Sequence[Step]) -> list[set[int]]:
    """For each step, the numbers of the earlier steps that must be over before it starts.

    No element is written twice, so the pieces of a join need not wait for each other.
    """
    writers: dict[Buffer, list[int]] = {}
    latest_sharer: list[int] = []
    needs = []
    for number, step in enumerate(steps):
        written = writes(step)
        read = (b for b in step.buffers if b in writers and (b not in written or _rereads(step)))
        needs.append({writer for buffer in read for writer in writers[buffer]})
        if any(map(_changes_shared_state, with_nested(step))):
            needs[-1].update(latest_sharer)
            latest_sharer = [number]
        for buffer in written:
            writers.setdefault(buffer, []).append(number)
    return needs


def writes(step: Step) -> list[Buffer]:
    if not isinstance(step, Launch):
        return [result.buffer for result in step.results]
    if not (slots := _result_slots(step.kernel)):
        return [buffer for buffer in step.buffers if buffer.home is Home.ARENA]
    results = (step.operands[slot] for slot in slots)
    return [result for result in results if isinstance(result, Buffer)]


def overwritable(step: Step) -> list[Buffer]:
    """The sources of which the step reads each element only to compute the one in its place."""
    if not isinstance(step, Launch) or not (store := _only_store(step.kernel)):
        return []
    [result], loads = writes(step), E.loads(store.value)
    place = store.offset, store.value.dtype.itemsize
    slots = {load.slot for load in loads}
    slots -= {load.slot for load in loads if (load.offset, load.dtype.itemsize) != place}
    if slots:
        slots -= _slots_read_outside(store, step.kernel)
        slots.difference_update(*map(_slots_loaded, E.folds(store.value)))
    sources = (step.operands[slot] for slot in sorted(slots))
    return [s for s in sources if isinstance(s, Buffer) and s.nbytes == result.nbytes]


def symbols_used(step: Launch | CallHost) -> set[Symbol]:
    """Loop counters are among them, and so is whatever bounds one."""
    sizes = [buffer.nbytes for buffer in step.buffers]
    if isinstance(step, Launch):
        sizes += step.is_needed, *step.stand_ins.values()
        for _, part in _parts(step.kernel):
            if isinstance(part, E.Expr):
                sizes += (size for inner in E.walk(part) for size in (*inner.sizes, *inner.binds))
            elif isinstance(part, Dim):
                sizes.append(part)
    else:
        sizes += (size for array in (*step.sources, *step.results) for size in array.shape)
    used: set[Symbol] = set()
    while new := dims.symbols_of(*sizes) - used:
        used |= new
        sizes = [symbol.most for symbol in new]
    return used


def _rereads(step: Step) -> bool:
    """Whether it may read the buffer that it writes, as one piece of a join may read another."""
    if not isinstance(step, Launch) or not (store := _only_store(step.kernel)):
        return True
    return store.slot in _slots_loaded(store.value) | _slots_read_outside(store, step.kernel)


def _changes_shared_state(step: Step) -> bool:
    """A run has one source of seeds, and one table of Python objects."""
    if isinstance(step, Launch):
        return isinstance(step.kernel, NextSeed)
    return isinstance(step, CallHost) and any(result.dtype == OBJECT for result in step.results)


def _store(kernel: Kernel) -> E.Store | None:
    """These kernels store each element once, after all the loads for that element."""
    if isinstance(kernel, Nest | Depthwise | FedDepthwise):
        return kernel.store
    if isinstance(kernel, MatrixKernel | Winograd | Attention | LibraryProduct):
        return kernel.epilogue.store
    return None


def _only_store(kernel: Kernel) -> E.Store | None:
    return None if _copies(kernel) else _store(kernel)


def _copies(kernel: Kernel) -> list[E.Store]:
    """What it writes besides its result."""
    pasts = (kernel.past_keys, kernel.past_values) if isinstance(kernel, Attention) else ()
    return [past.copy for past in pasts if past]


def _result_slots(kernel: Kernel) -> Sequence[int]:
    if store := _store(kernel):
        return [each.slot for each in (store, *_copies(kernel))]
    return kernel.result_slots if isinstance(kernel, DenseKernel) else ()


def _slots_read_outside(store: E.Store, kernel: Kernel) -> set[int]:
    """A contraction's main operands, which it reads many times."""
    slots = set()
    for name, part in _parts(kernel, without=store):
        if isinstance(part, E.Expr):
            slots |= _slots_loaded(part)
        elif isinstance(part, int) and name.endswith("slot"):
            slots.add(part)
    return slots


def _slots_loaded(expr: E.Expr) -> set[int]:
    return {load.slot for load in E.loads(expr)}


def _parts(whole: object, name: str = "", without: object = None) -> Iterator[tuple[str, object]]:
    """The expressions, sizes and numbers in a kernel, each with the name of its field."""
    if isinstance(whole, E.Expr | Dim | int):
        yield name, whole
    elif isinstance(whole, tuple):
        for part in whole:
            yield from _parts(part, name, without)
    elif is_dataclass(whole) and whole is not without:
        for field in fields(whole):
            yield from _parts(getattr(whole, field.name), field.name, without)
