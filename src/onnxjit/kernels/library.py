"""A contraction that a device's own library computes. It emits no code of its own."""

from dataclasses import dataclass

from onnxjit.dims import Shape, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import Kernel
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.tensor.contraction import Conv


@dataclass(frozen=True)
class Window:
    """A convolution of a dense image, for a library that need not see it as a product."""

    op: Conv
    image_slot: int
    image: Shape
    filters: Shape
    result: Shape


@dataclass(frozen=True)
class LibraryProduct(Kernel):
    """For each batch, row and column, the epilogue of the sum of `left * right` along `depth`."""

    batch: tuple[Symbol, ...]
    depth: Symbol
    left: E.Expr
    right: E.Expr
    epilogue: Epilogue
    window: Window | None = None
