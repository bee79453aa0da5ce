from dataclasses import dataclass, replace

import numpy as np

from onnxjit import jit as k
from onnxjit.emit.program import emit_program
from onnxjit.jit import target as targets
from onnxjit.kernels.base import Kernel
from onnxjit.lower.steps import Buffer, Dense, Home, Launch, Procedure
from onnxjit.plan.outline import outline
from onnxjit.runtime.executor import Executor

CREW = 4


@dataclass(frozen=True)
class Meeting(Kernel):
    """Each task counts itself in, waits a while for the others, and stores how many came."""

    size: int

    def tasks(self):
        return self.size

    def emit(self, job):
        count, naps = job.buffer(0, k.I64), k.Variable(0)
        k.atomic_add(count, 1)
        with k.forever() as leave_if:
            leave_if(k.atomic_load(count).eq(self.size) | (naps.value > 5000))
            k.call_for(k.I32, "usleep", k.literal(1000, k.I32))
            naps.value += 1
        job.buffer(1, k.I64)[job.task] = k.atomic_load(count)


def test_a_wide_step_in_a_stream_gets_every_thread():
    sizes = {"wide": CREW, "narrow": 1}
    counts = [Dense(Buffer(Home.GIVEN, 8), (1,), k.I64) for _ in sizes]
    results = [Dense(Buffer(Home.ARENA, 8 * n), (n,), k.I64) for n in sizes.values()]
    steps = [
        Launch(Meeting(*result.shape), (count.buffer, result.buffer), ())
        for count, result in zip(counts, results, strict=True)
    ]
    procedure = Procedure(counts, steps, results, ())
    assert [step.stream for step in outline(procedure, parallel=True, sizes={}).steps] == [0, 1]
    types = dict.fromkeys(sizes, k.I64), [k.I64, k.I64]
    program = emit_program(
        procedure, *types, (), targets.default(), None, counts_work=False, parallel=True
    )
    executor = Executor(replace(program, endings=(0, 1)), CREW)

    def all_met():
        wide, _ = executor.run({name: np.zeros(1, np.int64) for name in sizes})
        return wide.tolist() == [CREW] * CREW

    # A worker that is just falling asleep misses a step, which the pool allows.
    assert any(all_met() for _ in range(3))
