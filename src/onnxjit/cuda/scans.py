"""Running totals on a GPU."""

import functools

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.cuda.launchable import Launchable, Layout, Measure
from onnxjit.jit import gpu
from onnxjit.kernels import functions
from onnxjit.kernels.base import Job
from onnxjit.kernels.scatter import RunningTotals
from onnxjit.tensor.reduction import identity


class Scan(Launchable):
    """A warp goes along each row. Where the totals run down columns, a thread takes each."""

    pointers, numbers = (0, 1), ()

    def __init__(self, kernel: RunningTotals) -> None:
        self._kernel = kernel
        self._outer, self._length, self._inner = kernel.result.shape
        self.symbols = sorted(dims.symbols_of(*kernel.result.shape), key=lambda s: s.serial)

    def layout(self, measure: Measure) -> Layout:
        return Layout(team=gpu.WARP if measure(self._inner) == 1 else 1)

    def blocks(self, layout: Layout, measure: Measure) -> int:
        return -(-measure(self._outer * self._inner) * layout.team // layout.threads)

    def emit(self, job: Job, layout: Layout) -> None:
        kernel, team = self._kernel, layout.team
        source, result = kernel.source(job, 0), kernel.destination(job)
        combine = functools.partial(functions.apply, kernel.op.name, source.dtype)
        nothing = k.literal(identity(kernel.op.name, source.dtype), source.dtype)
        length, inner = job.size(self._length), job.size(self._inner)
        thread = gpu.block_index().to(k.I64) * layout.threads + gpu.thread_index().to(k.I64)
        member, last = thread % team, job.size(self._outer * self._inner) - 1
        line = k.smaller(thread // team, last)  # Those past the end repeat the last.
        start = k.quotient(line, inner) * length * inner + line % inner
        before = k.Variable(nothing)
        for first in k.loop(0, length, team):
            is_inside = first + member < length
            place = start + k.smaller(first + member, length - 1) * inner
            own = whole = k.select(is_inside, source[place], nothing)
            for distance in (1 << bit for bit in range(team.bit_length() - 1)):
                other = gpu.exchange(whole, distance)
                own = k.select((member & distance).ne(0), combine(other, own), own)
                whole = combine(whole, other)
            with k.when(is_inside):
                result[place] = combine(before.value, own)
            before.value = combine(before.value, whole)
