"""A shorter way from the sums of an integer layer to the codes of the next."""

from collections.abc import Sequence

from onnxjit import tensor as T
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.core import node
from onnxjit.tensor.movement import Rearrangement
from onnxjit.tensor.pointwise import Pointwise, is_call


def fold_output_scale(steps: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """`(sums * scale + bias) / unit` needs no division, and rounds no worse without it."""
    if not is_call(steps, "div") or steps.dtype != T.F32 or T.uniform_value(sources[1]) is None:
        return None
    scaled = _in_units(sources[0], T.reshape(sources[1], ())) if sources[1].size == 1 else None
    return None if scaled is None else T.expand(scaled, steps.shape)


def _in_units(real: Tensor, unit: Tensor) -> Tensor | None:
    if isinstance(real.op, Rearrangement):
        inner = _in_units(real.sources[0], unit)
        return None if inner is None else node(real.op, [inner], real.shape, real.dtype)
    if not isinstance(real.op, Pointwise) or len(real.sources) != 2 or not real.sources[1].is_fixed:
        return None
    varying, fixed = real.sources
    if real.op.name == "mul" and _is_integer_sum(varying):
        return varying * (fixed / unit)
    if (
        real.op.name == "add"
        and is_call(varying, "mul")
        and (inner := _in_units(varying, unit)) is not None
    ):
        return inner + fixed / unit
    return None


def _is_integer_sum(x: Tensor) -> bool:
    if not is_call(x, "cast"):
        return False
    x = x.sources[0]
    while is_call(x, "sub") or is_call(x, "add"):
        x = x.sources[0]
    return isinstance(x.op, Contraction) and x.dtype == T.I32
