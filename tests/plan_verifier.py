"""A pytest plugin that checks every plan which any test makes.

It shares no reasoning with the planner. What a step reads and writes comes from its kernel's own
loads and stores, and what is over before it starts from the streams, waits and barriers alone.
"""

import dataclasses
import functools
import itertools
import operator
import random
from collections import Counter, defaultdict

import pytest

from onnxjit import dims
from onnxjit.emit import procedures, program
from onnxjit.kernels import expr as E
from onnxjit.lower.steps import Home, Launch
from onnxjit.plan.segments import plan


class BrokenPlan(AssertionError):
    pass


@pytest.fixture(autouse=True, scope="session")
def verify_every_plan():
    def verified_plan(procedure, known, provided=(), **options):
        segments = plan(procedure, known, provided, **options)
        verify(procedure, segments, provided)
        return segments

    with pytest.MonkeyPatch.context() as patch:
        for module in (procedures, program):
            patch.setattr(module, "plan", verified_plan)
        yield


def verify(procedure, segments, provided=()):
    timeline = Timeline(procedure, segments)
    reads_follow_writes(procedure, timeline)
    every_buffer_has_a_place(segments, timeline, provided)
    for segment in segments:
        sizes_are_known(segment)
        for allocation in segment.allocations:
            heirs_are_safe(allocation, timeline)
        live_buffers_lie_apart(segment.allocations, timeline)


def require(condition, complaint):
    if not condition:
        raise BrokenPlan(complaint)


def union(masks):
    return functools.reduce(operator.or_, masks, 0)


class Timeline:
    """Sets of steps are bit masks. A last step, None, stands for whoever reads the results."""

    def __init__(self, procedure, segments):
        self.bit, self.over_before, self.users = {}, {}, defaultdict(list)
        stages = [stage for segment in segments for stage in segment.stages]
        planned = Counter(member.step for stage in stages for member in stage)
        require(planned == Counter(procedure.steps), "steps are lost or repeated")
        for stage in stages:
            barrier, latest = (1 << len(self.bit)) - 1, {}
            for position, member in enumerate(stage):
                require(all(n < position for n in member.waits_for), "a wait may never end")
                awaited = [stage[n].step for n in member.waits_for] + latest.get(member.stream, [])
                self._add(member.step, member.step.buffers, barrier | self.up_to(awaited))
                latest[member.stream] = [member.step]
        self._add(None, [array.buffer for array in procedure.results], (1 << len(self.bit)) - 1)

    def _add(self, step, buffers, over):
        self.bit[step], self.over_before[step] = 1 << len(self.bit), over
        for buffer in buffers:
            self.users[buffer].append(step)

    def up_to(self, steps):
        return union(self.bit[step] | self.over_before[step] for step in steps)

    def ordered(self, earlier, later):
        bits = union(self.bit[step] for step in earlier)
        return all(bits & self.over_before[step] == bits for step in later)


def pieces(thing, kind):
    """Each `kind` that is a field of a kernel, at any depth."""
    if isinstance(thing, kind):
        yield thing
    elif dataclasses.is_dataclass(thing) and not isinstance(thing, E.Expr | type):
        for field in dataclasses.fields(thing):
            yield from pieces(getattr(thing, field.name), kind)


def loads_of(launch, buffer):
    loads = (load for expr in pieces(launch.kernel, E.Expr) for load in E.loads(expr))
    return [load for load in loads if launch.operands[load.slot] is buffer]


def reads_follow_writes(procedure, timeline):
    """A read needs all that the model's own order wrote before it."""
    writers = defaultdict(list)
    for step in procedure.steps:
        if isinstance(step, Launch):
            stored = {step.operands[store.slot] for store in pieces(step.kernel, E.Store)}
            written = stored or {b for b in step.buffers if b.home is Home.ARENA and not writers[b]}
        else:
            written = {array.buffer for array in step.results}
        for buffer in step.buffers:
            if writers[buffer] and (buffer not in written or loads_of(step, buffer)):
                require(timeline.ordered(writers[buffer], [step]), "a read may precede its write")
        for buffer in written:
            writers[buffer].append(step)


def tenants(allocation):
    return [allocation.buffer, *allocation.life.heirs]


def every_buffer_has_a_place(segments, timeline, provided):
    placed = Counter(b for segment in segments for a in segment.allocations for b in tenants(a))
    needed = Counter(b for b in timeline.users if b.home is Home.ARENA and b not in provided)
    require(placed == needed, "a buffer has no place, or several")
    so_far = set(provided)
    for segment in segments:
        so_far.update(*map(tenants, segment.allocations))
        used = {b for step in segment.steps for b in step.buffers if b.home is Home.ARENA}
        require(used <= so_far, "a buffer is used before it has a place")


def sizes_are_known(segment):
    sizes = [allocation.buffer.nbytes for allocation in segment.allocations]
    for step in segment.steps:
        if isinstance(step, Launch):
            sizes += [buffer.nbytes for buffer in step.buffers]
    require(dims.symbols_of(*sizes) <= segment.known, "a size is used before it is known")


def heirs_are_safe(allocation, timeline):
    for source, heir in itertools.pairwise(tenants(allocation)):
        step, *later = timeline.users[heir]
        others = [user for user in timeline.users[source] if user is not step]
        require(source.nbytes == heir.nbytes, "a result does not fit in its source")
        require(timeline.ordered(others, [step]), "a live buffer is overwritten")
        require(timeline.ordered([step], later), "a live buffer is overwritten")
        require(isinstance(step, Launch), "only a kernel can work in place")
        stores = list(pieces(step.kernel, E.Store))
        require(len(stores) == 1, "a source is read away from the store")
        [store] = stores
        repeated = [e for e in pieces(step.kernel, E.Expr) if e is not store.value]
        repeated += E.folds(store.value)
        loads = loads_of(step, source)
        require(
            loads
            and all(load.offset == store.offset for load in loads)
            and all(load.dtype.itemsize == store.value.dtype.itemsize for load in loads)
            and not any(load in loads for expr in repeated for load in E.loads(expr)),
            "a source is read away from the store",
        )


def live_buffers_lie_apart(allocations, timeline):
    rivals = list(alive_together(allocations, timeline))
    sizes = {allocation.buffer.nbytes for allocation in allocations}
    for values in trial_values(dims.symbols_of(*sizes)) if rivals else ():
        measured = {size: dims.typical(dims.substitute(size, values)) for size in sizes}
        spans = {}
        for allocation in allocations:
            require(all(b in spans for b in allocation.below), "a buffer rests on a later one")
            start = max((spans[below][1] for below in allocation.below), default=0)
            spans[allocation.buffer] = start, start + max(1, measured[allocation.buffer.nbytes])
        for one, other in rivals:
            (start, end), (other_start, other_end) = spans[one], spans[other]
            require(end <= other_start or other_end <= start, "two live buffers overlap")


def alive_together(allocations, timeline):
    users = {a.buffer: [s for b in tenants(a) for s in timeline.users[b]] for a in allocations}
    uses = {buffer: union(map(timeline.bit.get, steps)) for buffer, steps in users.items()}
    over = {
        buffer: functools.reduce(operator.and_, map(timeline.over_before.get, steps))
        for buffer, steps in users.items()
    }
    by_birth = sorted(users, key=lambda buffer: uses[buffer] & -uses[buffer])
    overs = (over[buffer] for buffer in reversed(by_birth))
    over_for_good = reversed(list(itertools.accumulate(overs, operator.and_)))
    alive = []
    for buffer, settled in zip(by_birth, over_for_good, strict=True):
        alive = [other for other in alive if uses[other] & ~settled]
        yield from ((other, buffer) for other in alive if uses[other] & ~over[buffer])
        alive.append(buffer)


def trial_values(symbols):
    """The typical sizes, the least, and some that are lopsided."""
    yield {}
    if symbols:
        rng, symbols = random.Random(0), sorted(symbols, key=lambda symbol: symbol.name)
        yield {symbol: symbol.low for symbol in symbols}
        for _ in range(3):
            yield {s: min(s.high, s.low + rng.choice([1, 2, 7, 1000])) for s in symbols}
