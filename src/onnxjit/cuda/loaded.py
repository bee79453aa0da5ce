"""A planned procedure whose weights are on the GPU. It holds for all sizes."""

from functools import cache

from onnxjit import errors
from onnxjit.cuda import driver
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.products import Product
from onnxjit.cuda.scans import Scan
from onnxjit.dims import Symbol
from onnxjit.kernels.base import Kernel
from onnxjit.kernels.library import LibraryProduct
from onnxjit.kernels.nest import Nest
from onnxjit.kernels.scatter import RunningTotals
from onnxjit.lower import steps as S
from onnxjit.plan.segments import plan
from onnxjit.runtime.devices import Block
from onnxjit.tensor.indexing import out_of_range

_REPORT_WORDS = 3
"""Whether an index was out of range, that index, and its limit."""


class Loaded:
    def __init__(self, gpu: Gpu, procedure: S.Procedure, symbols: frozenset[Symbol]) -> None:
        self.procedure = procedure
        [segment] = plan(procedure, symbols, parallel=bool(gpu.side_streams))
        self.stages, self.allocations = segment.stages, segment.allocations
        prepared = cache(_prepared)
        launches = (step for step in segment.steps if isinstance(step, S.Launch))
        self.kernels = {step: prepared(step.kernel) for step in launches}
        """In an order in which the steps can run."""

        self.operands = dict.fromkeys(x for step in self.kernels for x in step.operands)
        self.words: dict[S.Operand, int] = {}
        """Of the operands that are not in the arena."""
        self._weights: list[Block] = []
        self._messages = [x for x in self.operands if isinstance(x, S.IndexMessage)]
        for operand in self.operands:
            if isinstance(operand, S.Immediate):
                self.words[operand] = operand.bits
            elif isinstance(operand, S.Buffer) and operand.contents is not None:
                self._weights.append(gpu.weight(operand.contents))
                self.words[operand], operand.contents = self._weights[-1].address, None
        if self._messages:
            self._reports = driver.MappedWords(_REPORT_WORDS * len(self._messages))
        for number, message in enumerate(self._messages):
            self.words[message] = self._reports.address + 8 * _REPORT_WORDS * number

    @property
    def may_fail(self) -> bool:
        return bool(self._messages)

    def take_failure(self) -> errors.Error | None:
        """What the kernels of a finished run have reported."""
        if not self._messages or not self._reports.array.any():
            return None
        reports = self._reports.array.reshape(-1, _REPORT_WORDS).tolist()
        self._reports.array[:] = 0
        number, (_, index, limit) = next(pair for pair in enumerate(reports) if pair[1][0])
        problem = "".join(map(str, out_of_range(index, limit)))
        return errors.InvalidArgument(f"{self._messages[number].origin}: {problem}")


def _prepared(kernel: Kernel) -> Nest | Product | Scan:
    if isinstance(kernel, LibraryProduct):
        return Product(kernel)
    if isinstance(kernel, RunningTotals):
        return Scan(kernel)
    assert isinstance(kernel, Nest)
    return kernel
