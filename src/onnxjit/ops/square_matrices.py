"""The determinant and the inverse."""

from onnxjit import tensor as T
from onnxjit.ops.arguments import in_float32, require_rank
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.runtime.host import arrays as host
from onnxjit.tensor import Tensor


@operator("Det", on_host=True)
@in_float32
def determinant(x: Tensor) -> Tensor:
    _require_squares(x)
    return T.host_call(host.determinant, [x], [(x.shape[:-2], x.dtype)])[0]


@operator("Inverse", domain=MICROSOFT, on_host=True)
@in_float32
def inverse(x: Tensor) -> Tensor:
    _require_squares(x)
    return T.host_call(host.inverse, [x], [(x.shape, x.dtype)])[0]


def _require_squares(x: Tensor) -> None:
    require_rank(x, 2, "the input", or_more=True)
    T.require_equal(x.shape[-2], x.shape[-1], "the numbers of rows and of columns")
