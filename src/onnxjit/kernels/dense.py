"""Kernels for primitives that fuse with nothing: their operands are whole row-major arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from onnxjit import jit as k
from onnxjit.kernels.base import Job, Kernel
from onnxjit.tensor import Array
from onnxjit.tensor.control import TensorType
from onnxjit.tensor.core import Primitive

Op = TypeVar("Op", bound=Primitive)
K = TypeVar("K", bound="type[DenseKernel[Any]]")


@dataclass(frozen=True)
class DenseKernel(Kernel, Generic[Op]):
    """Its slots are the sources, the result, and then its tables. Any size may be 0."""

    op: Op
    sources: tuple[TensorType, ...]
    result: TensorType
    target: k.Target

    def tables(self) -> Sequence[Array]:
        """Constant arrays that the kernel reads."""
        return ()

    def source(self, job: Job, number: int) -> k.Pointer:
        return job.buffer(number, self.sources[number].dtype)

    def destination(self, job: Job) -> k.Pointer:
        return job.buffer(len(self.sources), self.result.dtype)

    def table(self, job: Job, number: int, dtype: k.DType) -> k.Pointer:
        return job.buffer(len(self.sources) + 1 + number, dtype)


DENSE_KERNELS: dict[type[Primitive], type[DenseKernel[Any]]] = {}


def implements(primitive: type[Primitive]) -> Callable[[K], K]:
    def register(kernel: K) -> K:
        DENSE_KERNELS[primitive] = kernel
        return kernel

    return register
