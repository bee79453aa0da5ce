"""Computing in float32 on behalf of a narrower float."""

from dataclasses import dataclass

from onnxjit.tensor.core import Tensor, node
from onnxjit.tensor.dtypes import DType, computed, is_float
from onnxjit.tensor.pointwise import Pointwise, cast


@dataclass(frozen=True)
class Demote(Pointwise):
    """A cast to a narrow float that machine code may leave out, keeping the extra precision."""


def promote(x: Tensor) -> Tensor:
    """A narrow float as float32, which costs nothing at run time; any other tensor as it is."""
    return cast(x, computed(x.dtype)) if is_float(x.dtype) else x


def demote(x: Tensor, dtype: DType) -> Tensor:
    """Give a result its declared dtype. Unlike `cast`, this need not round to a narrow float."""
    if not is_float(dtype) or dtype == computed(dtype) or dtype == x.dtype:
        return cast(x, dtype)
    return node(Demote("cast"), [cast(x, computed(dtype))], x.shape, dtype)
