"""Kernels for primitives that fuse with nothing: their operands are whole row-major arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit import jit as k
from onnxjit.kernels.base import Job, Kernel
from onnxjit.tensor import Array
from onnxjit.tensor.control import TensorType
from onnxjit.tensor.core import Primitive


@dataclass(frozen=True)
class DenseKernel[Op: Primitive](Kernel):
    """Its slots are the sources, the results, and then its tables. Any size may be 0."""

    op: Op
    sources: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    target: k.Target

    @property
    def result(self) -> TensorType:
        return self.results[0]

    @property
    def result_slots(self) -> range:
        return range(len(self.sources), len(self.sources) + len(self.results))

    def tables(self) -> Sequence[Array]:
        """Constant arrays that the kernel reads."""
        return ()

    def source(self, job: Job, number: int) -> k.Pointer:
        return job.buffer(number, self.sources[number].dtype)

    def destination(self, job: Job, number: int = 0) -> k.Pointer:
        return job.buffer(self.result_slots[number], self.results[number].dtype)

    def table(self, job: Job, number: int, dtype: k.DType) -> k.Pointer:
        return job.buffer(self.result_slots.stop + number, dtype)


DENSE_KERNELS: dict[type[Primitive], type[DenseKernel[Any]]] = {}


def implements[K: type[DenseKernel[Any]]](primitive: type[Primitive]) -> Callable[[K], K]:
    def register(kernel: K) -> K:
        DENSE_KERNELS[primitive] = kernel
        return kernel

    return register
