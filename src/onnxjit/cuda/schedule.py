"""A program at one run's sizes: where each buffer lies, and the calls that compute them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from onnxjit.cuda import driver
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.launchable import Measure
from onnxjit.cuda.loaded import Loaded
from onnxjit.cuda.products import Product, SizedProduct
from onnxjit.cuda.recipes import Call, Recipe, aligned, measuring
from onnxjit.cuda.scans import Scan
from onnxjit.cuda.tunable import GEMM, POINTWISE, SizedGrid
from onnxjit.dims import Symbol
from onnxjit.kernels.nest import Nest
from onnxjit.lower.steps import Buffer, Launch, Step
from onnxjit.tuning import Tuner


class _Calls(NamedTuple):
    calls: Sequence[Call]
    scratch_offsets: Sequence[int]


@dataclass(frozen=True)
class Work:
    """A step's kernel at one run's sizes. The layers of a model have equal ones."""

    kernel: Nest | Product | Scan
    measure: Measure

    def calls(self, gpu: Gpu, tuner: Tuner) -> _Calls:
        recipe = self.recipe(gpu, tuner)
        return _Calls([self.call(gpu, tuner, p) for p in recipe.parts], recipe.scratch_offsets)

    def recipe(self, gpu: Gpu, tuner: Tuner) -> Recipe:
        if isinstance(self.kernel, Nest):
            return Recipe([self.kernel])
        if isinstance(self.kernel, Scan):
            return Recipe(
                [gpu.launcher(self.kernel, self.kernel.layout(self.measure), self.measure)]
            )
        return tuner(GEMM, SizedProduct(self.kernel, self.measure, gpu.blas, gpu.dnn))

    def call(self, gpu: Gpu, tuner: Tuner, part: Nest | Call) -> Call:
        if not isinstance(part, Nest):
            return part
        sized = SizedGrid(gpu, gpu.grid(part), self.measure)
        is_tunable = (tuner.bench or tuner.winners) and sized.costly_functions
        return tuner(POINTWISE, sized) if is_tunable else sized.by_default()


class Schedule:
    """The arena holds the inputs, then the plan's buffers, then each stream's scratch memory.

    With every address in it, one recording serves wherever the caller keeps the inputs.
    """

    def __init__(
        self, gpu: Gpu, loaded: Loaded, tuner: Tuner, sizes: Mapping[Symbol, int], measure: Measure
    ) -> None:
        self._gpu, self._loaded = gpu, loaded
        self.offsets, end = _lay_out(loaded, measure)
        self.works: dict[Launch, Work] = {}
        for step, kernel in loaded.kernels.items():
            own = {symbol: measure(size) for symbol, size in step.stand_ins.items()}
            self.works[step] = Work(kernel, measuring({**sizes, **own}) if own else measure)
        calls_for = cache(lambda work: work.calls(gpu, tuner))
        self._calls: dict[Step, _Calls] = {step: calls_for(w) for step, w in self.works.items()}

        needs = [0] * (1 + len(gpu.side_streams))
        for member in itertools.chain(*loaded.stages):
            lane = member.stream % len(needs)
            needs[lane] = max(needs[lane], self._calls[member.step].scratch_offsets[-1])
        self._scratch = [end + sum(needs[:lane]) for lane in range(len(needs))]
        self.arena_bytes = end + sum(needs)
        self._has_run = False
        self._graph: tuple[int, driver.Graph] | None = None
        """With the arena's address when it was recorded."""

    def launch(self, arena: int) -> None:
        """Sizes that come a second time are recorded, and from then on replayed."""
        stream = self._gpu.device.stream
        if not self._has_run:
            self._enqueue(arena, stream)
            self._has_run = True
            return
        if self._graph is None or self._graph[0] != arena:
            graph = driver.Graph(partial(self._enqueue, arena), self._gpu.recording_stream)
            self._graph = arena, graph
        self._graph[1].launch(stream)

    def words(self, step: Step, arena: int) -> list[int]:
        """Those of the step's operands."""
        assert isinstance(step, Launch)
        offsets, fixed = self.offsets, self._loaded.words
        return [arena + offsets[x] if x in offsets else fixed[x] for x in step.operands]

    def _enqueue(self, arena: int, main: int) -> None:
        streams, event = [main, *self._gpu.side_streams], cache(lambda _: driver.Event())
        for stage in self._loaded.stages:
            lanes = [member.stream % len(streams) for member in stage]
            sides = [streams[lane] for lane in set(lanes) - {0}]
            awaited = {number for member in stage for number in member.waits_for} if sides else ()
            for side in sides:
                _follow(side, main, event(None))
            for number, (member, lane) in enumerate(zip(stage, lanes, strict=True)):
                for earlier in member.waits_for:
                    if lanes[earlier] != lane:
                        event(earlier).delay(streams[lane])
                self._enqueue_step(member.step, arena, lane, streams[lane])
                if number in awaited:
                    event(number).record(streams[lane])
            for side in sides:
                _follow(main, side, event(None))

    def _enqueue_step(self, step: Step, arena: int, lane: int, stream: int) -> None:
        (calls, offsets), scratch = self._calls[step], arena + self._scratch[lane]
        words = self.words(step, arena) + [scratch + offset for offset in offsets[:-1]]
        for call in calls:
            call(words, stream)


def _follow(stream: int, leader: int, event: driver.Event) -> None:
    event.record(leader)
    event.delay(stream)


def _lay_out(loaded: Loaded, measure: Measure) -> tuple[dict[object, int], int]:
    """Each buffer's offset, and where the last ends."""
    offsets: dict[object, int] = {}
    start = 0
    for parameter in loaded.procedure.parameters:
        offsets[parameter.buffer], start = start, start + aligned(measure(parameter.nbytes))
    ends: dict[Buffer, int] = {}
    for allocation in loaded.allocations:
        buffer = allocation.buffer
        offset = max((ends[below] for below in allocation.below), default=start)
        offsets |= dict.fromkeys((buffer, *allocation.life.heirs), offset)
        ends[buffer] = offset + aligned(measure(buffer.nbytes))
    return offsets, max(ends.values(), default=start)
