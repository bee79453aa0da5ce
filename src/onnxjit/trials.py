"""Running kernels on their own, on scratch buffers, to check and time them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.emit.program import emit_program
from onnxjit.jit import F32, U8, Target
from onnxjit.kernels.base import THREADS, emit_kernel
from onnxjit.kernels.peaks import ReadMemory
from onnxjit.lower.sparsity import is_rectified
from onnxjit.lower.steps import Buffer, Dense, Home, Launch, Procedure
from onnxjit.lower.storage import Storage
from onnxjit.lower.tunable import Site
from onnxjit.runtime import memory
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.frame import Tally
from onnxjit.runtime.profile import Profile
from onnxjit.runtime.threads import MOST_THREADS
from onnxjit.tensor import Array, DType, Tensor
from onnxjit.tuning import Trial

_BEYOND_THE_CACHES = 96 << 20


class BareSteps:
    """Launches with no model around them. `arrays` are the bytes of all but their weights."""

    def __init__(
        self,
        launches: Sequence[Launch],
        arrays: Mapping[Buffer, Array],
        sizes: Mapping[Symbol, int],
        target: Target,
        threads: int,
    ) -> None:
        given = {buffer: Buffer(Home.GIVEN, array.nbytes) for buffer, array in arrays.items()}
        steps = [
            replace(
                launch,
                operands=tuple(
                    given.get(x, x) if isinstance(x, Buffer) else x for x in launch.operands
                ),
            )
            for launch in launches
        ]
        parameters = [Dense(buffer, (buffer.nbytes,), U8) for buffer in given.values()]
        # Each symbol gets its value as a size of an empty input.
        parameters += (Dense(Buffer(Home.GIVEN, 0), (0, symbol), U8) for symbol in sizes)
        inputs = [*arrays.values(), *(np.empty((0, size), U8) for size in sizes.values())]
        self._feed = {str(number): array for number, array in enumerate(inputs)}
        procedure = Procedure(parameters, list(steps), [], ())
        dtypes = dict.fromkeys(self._feed, U8)
        program = emit_program(procedure, dtypes, [], (), target, None, counts_work=True)
        self._executor = Executor(program, threads)

    def run(self) -> NDArray[np.int64]:
        """A `Tally` for each launch."""
        profile = Profile(self._executor.program)
        self._executor.run(self._feed, profile=profile)
        return profile.tallies


@dataclass
class KernelBench:
    """Sets up the trials of a site, at the sizes of one feed."""

    target: Target
    threads: int
    sizes: dict[Symbol, int]
    weight_bytes: int
    """Of the whole model. That many pass through the caches between two uses of a kernel."""

    def __call__(
        self, site: Site, candidates: Mapping[str, Callable[[Site], Launch | None]]
    ) -> dict[str, Trial]:
        if not all(self._value(check.condition) for check in site.storage.checks):
            return {}  # as in a branch that these sizes cannot take
        inputs: dict[Buffer, Array] = {}
        trials: dict[str, Trial] = {}
        seen = set()
        for name, candidate in candidates.items():
            storage = site.storage.for_a_trial()
            launch = candidate(replace(site, storage=storage))
            if launch is None:
                continue
            launches = [*(step for step in storage.steps if isinstance(step, Launch)), launch]
            routine, symbols = emit_kernel(launch.kernel, len(launch.operands), self.target)
            code = routine.name, self._value(launch.kernel.tasks())
            if code not in seen:
                seen.add(code)
                sizes = self._sizes_for(launches, symbols)
                if min(sizes.values(), default=0) < 0:
                    return {}
                trials[name] = self._trial(launches, storage, sizes, inputs)
        return trials

    def _trial(
        self,
        launches: list[Launch],
        storage: Storage,
        sizes: Mapping[Symbol, int],
        inputs: dict[Buffer, Array],
    ) -> Trial:
        """Adds to `inputs`, so that all the trials of a site read the same numbers."""
        tensors = {placement.buffer: x for x, placement in storage.placements.items()}
        arrays: dict[Buffer, Array] = {}
        for buffer in (b for step in launches for b in step.buffers if b.home is not Home.WEIGHT):
            if buffer not in inputs:
                inputs[buffer] = _stand_in(self._value(buffer.nbytes), tensors.get(buffer))
            arrays[buffer] = inputs[buffer]
        store = launches[-1].kernel.store  # type: ignore[attr-defined]
        result = launches[-1].operands[store.slot]
        assert isinstance(result, Buffer)
        arrays[result] = inputs.setdefault(_RESULT, arrays[result])
        # In a model, a kernel finds its weights far away, and its inputs newly written.
        arrays[_OTHERS], arrays[_SUMS] = self._other_weights, memory.allocate(4 * MOST_THREADS)
        reads = [
            Launch(ReadMemory(self.target, arrays[buffer].nbytes // 4), (buffer, _SUMS), ())
            for buffer in (_OTHERS, *(b for b in arrays if b not in (_OTHERS, _SUMS)))
        ]
        steps = BareSteps([*reads, *launches], arrays, sizes, self.target, self.threads)
        return _KernelTrial(steps, len(launches), arrays[result].view(store.value.dtype))

    def _sizes_for(
        self, launches: Sequence[Launch], in_code: Iterable[Symbol]
    ) -> dict[Symbol, int]:
        symbols = set(in_code)
        for copy in launches[:-1]:
            symbols.update(emit_kernel(copy.kernel, len(copy.operands), self.target)[1])
        for step in launches:
            kernel = step.kernel
            symbols |= dims.symbols_of(
                kernel.tasks(), kernel.scratch_bytes(), *step.stand_ins.values()
            )
            symbols -= {THREADS, *step.stand_ins}
        return {symbol: self._value(symbol) for symbol in sorted(symbols, key=lambda s: s.serial)}

    def _value(self, size: Size) -> int:
        """A size that the feed does not show gets its typical value."""
        known = self.sizes | {THREADS: self.threads}
        for symbol in dims.symbols_of(size).difference(known):
            typical = min(symbol.typical, self._value(symbol.most))
            known[symbol] = max(self._value(symbol.least), typical)
        return dims.typical(dims.substitute(size, known))

    @cached_property
    def _other_weights(self) -> Array:
        return _sample(min(self.weight_bytes, _BEYOND_THE_CACHES) // 4 * 4, F32)


_RESULT, _OTHERS, _SUMS = (Buffer(Home.GIVEN, 0) for _ in range(3))


@dataclass
class _KernelTrial:
    steps: BareSteps
    timed_steps: int
    result: Array

    def answer(self) -> list[Array]:
        """The result may lie beside an input, so it is put back as it was."""
        before = self.result.copy()
        self.steps.run()
        answer, self.result[:] = self.result.copy(), before
        return [answer]

    def seconds(self) -> float:
        return float(self.steps.run()[-self.timed_steps :, Tally.NANOSECONDS].sum()) / 1e9


def _stand_in(nbytes: int, tensor: Tensor | None) -> Array:
    data = _sample(nbytes, U8 if tensor is None else tensor.dtype)
    if tensor is not None and tensor.dtype == F32 and is_rectified(tensor):
        numbers = data.view(F32)
        numbers[numbers < 0.25] = 0  # half of them
    return data


def _sample(nbytes: int, dtype: DType) -> Array:
    """Random numbers, as bytes; but zeros where they may be indices, and truths for masks."""
    data, random = memory.allocate(nbytes), np.random.default_rng(nbytes)
    if dtype.kind == "b":
        data[:] = 1
    elif dtype.kind in "iu" and dtype.itemsize == 1:
        data[:] = random.integers(256, size=nbytes, dtype=U8)
    elif "float" in dtype.name:
        data.view(dtype)[:] = random.random(nbytes // dtype.itemsize, F32) - 0.25
    return data
