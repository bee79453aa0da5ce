"""Products of matrices."""

from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import require_rank
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor
from onnxjit.tensor.routing import Routes


@operator("MatMul", roles=roles.multiplying)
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
    opset: int = 13,
) -> Tensor:
    if opset < 29:
        require_rank(a, 2, "A")
    require_rank(b, 2, "B")
    a = transposed(a) if transA and a.rank > 1 else a
    product = T.matmul(a, transposed(b) if transB else b)
    fractional = T.is_integer(a.dtype) and not all(f >= 0 and f % 1 == 0 for f in (alpha, beta))
    dtype = T.F64 if fractional else a.dtype
    result = T.cast(product, dtype) * alpha
    if c is not None and beta != 0:
        result = result + T.expand(T.cast(c, dtype) * beta, product.shape)
    return T.cast(result, a.dtype)


@operator("GroupedMatMul", since=29)
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    require_rank(x, 2, "the input")
    require_rank(weights, 3, "the weights")
    require_rank(groups, 2, "the group indices")
    routes = Routes(groups, weights.shape[0])
    y = routes.multiply(routes.send(x), transposed(weights) if transB else weights, bias)
    return routes.bring_back(y)


def transposed(x: Tensor) -> Tensor:
    """Swap the last two axes."""
    return T.move_axis(x, -1, -2)
