"""Tuning on the GPU: going through a run step by step, with a contest wherever one is due."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxjit.cuda import driver
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.recipes import Recipe
from onnxjit.cuda.schedule import Schedule, Work
from onnxjit.jit import U16
from onnxjit.kernels.library import LibraryProduct
from onnxjit.kernels.nest import Nest
from onnxjit.lower.steps import Launch
from onnxjit.plan.accesses import writes
from onnxjit.runtime.devices import Block, CudaArray
from onnxjit.tensor import Array
from onnxjit.tuning import DEFAULT, Trial, Tuner

_FLUSHED_BYTES = 128 << 20
"""Clearing this much empties the cache of weights, as a run does. It also keeps the GPU busy until
all of a timing has been enqueued."""
_CHECKED_ELEMENTS = 1 << 18


def tune(gpu: Gpu, schedule: Schedule, arena: int, tuner: Tuner) -> None:
    """The inputs must be in the arena. `tuner` gains the winners that it lacks."""
    flushed = gpu.device.allocate(_FLUSHED_BYTES)
    for step, work in schedule.works.items():
        bench = _Bench(gpu, flushed, step, work, schedule.words(step, arena))
        contesting = replace(tuner, bench=bench)
        recipe = work.recipe(gpu, contesting)
        scratch = gpu.device.allocate(recipe.scratch_offsets[-1])
        bench.words += (scratch.address + offset for offset in recipe.scratch_offsets[:-1])
        for part in recipe.parts:
            is_last = part is recipe.parts[-1]
            work.call(gpu, contesting if is_last else tuner, part)(bench.words, gpu.device.stream)


class _Bench:
    """Sets up trials on a step's real operands, but for its result, which may overwrite one."""

    def __init__(
        self, gpu: Gpu, flushed: Block, step: Launch, work: Work, words: list[int]
    ) -> None:
        self.gpu, self.flushed, self.work, self.words = gpu, flushed, work, words
        self._step = step

    def __call__(
        self, parameters: Any, candidates: Mapping[str, Callable[[Any], Any]]
    ) -> Mapping[str, Trial]:
        kernel = self._step.kernel
        assert isinstance(kernel, Nest | LibraryProduct)
        store = kernel.store if isinstance(kernel, Nest) else kernel.epilogue.store
        device, dtype, [buffer] = self.gpu.device, store.value.dtype, writes(self._step)
        made = {name: found for name, each in candidates.items() if (found := each(parameters))}
        recipes = {name: x if isinstance(x, Recipe) else Recipe([x]) for name, x in made.items()}
        words = list(self.words)
        shape = (self.work.measure(buffer.nbytes) // dtype.itemsize,)
        result = device.empty(shape, np.dtype(np.float16) if dtype == U16 else dtype)
        device.copy(result.block.address, words[store.slot], result.nbytes)
        words[store.slot] = result.block.address
        scratch = device.allocate(max(recipe.scratch_offsets[-1] for recipe in recipes.values()))
        trials = {}
        for name, recipe in recipes.items():
            # A single call finds its scratch memory among the words, as its recipe left it.
            offsets = recipe.scratch_offsets[:-1] if isinstance(made[DEFAULT], Recipe) else []
            own = words + [scratch.address + offset for offset in offsets]
            trials[name] = _Trial(self, recipe, own, result, scratch)
        return trials


class _Trial:
    def __init__(
        self, bench: _Bench, recipe: Recipe, words: Sequence[int], result: CudaArray, scratch: Block
    ) -> None:
        gpu = self._gpu = bench.gpu
        self._flushed, self._result, self._scratch = bench.flushed, result, scratch
        calls = [bench.work.call(gpu, Tuner(), part) for part in recipe.parts]

        def enqueue(stream: int) -> None:
            for call in calls:
                call(words, stream)

        enqueue(gpu.device.stream)  # A library loads a kernel when it is first used.
        self._graph = driver.Graph(enqueue, gpu.recording_stream)
        self._start, self._stop = driver.Event(is_timed=True), driver.Event(is_timed=True)

    def answer(self) -> Sequence[Array]:
        self._graph.launch(self._gpu.device.stream)
        checked = replace(self._result, shape=(min(self._result.size, _CHECKED_ELEMENTS),))
        return [self._gpu.device.download(checked)]

    def seconds(self) -> float:
        stream = self._gpu.device.stream
        driver.fill_with_zeros(self._flushed.address, _FLUSHED_BYTES, stream)
        self._start.record(stream)
        self._graph.launch(stream)
        self._stop.record(stream)
        return self._stop.seconds_since(self._start)
