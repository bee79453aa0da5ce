"""Standard operators that ONNX Runtime's optimizer has joined. The compiler fuses them anyway."""

from collections.abc import Callable, Sequence
from typing import Any

from onnxjit import tensor as T
from onnxjit.ops import activations, roles
from onnxjit.ops.arguments import in_float32, require_one_of, require_rank
from onnxjit.ops.convolution import conv
from onnxjit.ops.matrices import gemm, transposed
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor

# Each function, with the names of the parameters that it takes in order.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Relu": (activations.relu, ()),
    "Tanh": (T.tanh, ()),
    "Sigmoid": (T.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
    "Elu": (activations.elu, ("alpha",)),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "Clip": (activations.clip_to_attributes, ("min", "max")),
}


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    require_one_of("activation", activation, _ACTIVATIONS)
    function, names = _ACTIVATIONS[activation]
    y = _plus(conv(x, weights, bias, **attributes), residual)
    return function(y, **dict(zip(names, activation_params, strict=False)))


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    require_one_of("activation", activation, _ACTIVATIONS)
    function, names = _ACTIVATIONS[activation]
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: given[name] for name in names if given.get(name) is not None}
    return function(gemm(a, b, c, **attributes), **parameters)


@operator("FusedMatMul", domain=MICROSOFT)
@operator("TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transpose: int, rows_come_first: int) -> Tensor:
        x = T.move_axis(x, 0, -2) if rows_come_first else x
        return transposed(x) if transpose and x.rank > 1 else x

    return T.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


@operator("Gelu", domain=MICROSOFT)
@operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(_plus(x, bias))


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(_plus(x, bias), approximate="tanh")


@operator("QuickGelu", domain=MICROSOFT, roles=roles.elementwise)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@operator("CDist", domain=MICROSOFT)
@in_float32
def pairwise_distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    require_one_of("metric", metric, ("sqeuclidean", "euclidean"))
    require_rank(a, 2, "A")
    require_rank(b, 2, "B")
    # Distances do not change with the origin, and their terms cancel least around the data.
    center = T.mean(b, [0]) if b.is_fixed else 0
    a, b = a - center, b - center
    lengths = T.reduce("add", a * a, [1]) + transposed(T.reduce("add", b * b, [1]))
    squares = T.maximum(lengths - 2 * T.matmul(a, transposed(b)), 0)
    return T.sqrt(squares) if metric == "euclidean" else squares


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other
