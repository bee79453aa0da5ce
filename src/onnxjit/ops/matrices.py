"""Products of matrices."""

from __future__ import annotations

from onnxjit import tensor as T
from onnxjit.ops.registry import operator
from onnxjit.ops.windows import check_rank
from onnxjit.tensor import Tensor


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return T.matmul(a, b)


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    product = T.matmul(transposed(a) if transA else a, transposed(b) if transB else b)
    fractional = T.is_integer(a.dtype) and not all(f >= 0 and f % 1 == 0 for f in (alpha, beta))
    dtype = T.F64 if fractional else a.dtype
    result = T.cast(product, dtype) * alpha
    if c is not None and beta != 0:
        result = result + T.expand(T.cast(c, dtype) * beta, product.shape)
    return T.cast(result, a.dtype)


def transposed(x: Tensor) -> Tensor:
    """Swap the last two axes."""
    return T.move_axis(x, -1, -2)
