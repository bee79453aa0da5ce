"""Cheaper forms of work whose last bits cannot matter."""

from collections.abc import Container, Sequence

from onnxjit import tensor as T
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.movement import View
from onnxjit.tensor.pointwise import Pointwise, is_call
from onnxjit.tensor.reduction import Reduce
from onnxjit.tensor.traversal import walk_block

_APPROXIMATE = frozenset({"exp", "erf", "tanh", "sigmoid"})
_CONTINUOUS = frozenset({"add", "sub", "mul", "where"})


def only_approximated(block: Block) -> set[Tensor]:
    """The tensors that reach a result only through a function that is itself approximate."""
    exact, others = set(block.results), set()
    for tensor in reversed(walk_block(block)):
        name = tensor.op.name if isinstance(tensor.op, Pointwise | Reduce) else None
        passes_on = name in _CONTINUOUS or name == "fmax" or isinstance(tensor.op, View)
        if tensor not in exact:
            others.add(tensor)
        if name not in _APPROXIMATE and (tensor in exact or not passes_on):
            exact.update(tensor.sources)
    return others


def divide_by_multiplying(
    tolerant: Container[Tensor], quotient: Tensor, sources: Sequence[Tensor]
) -> Tensor | None:
    if not is_call(quotient, "div") or quotient.dtype != T.F32 or quotient not in tolerant:
        return None
    divisor = T.uniform_value(sources[1])
    if divisor is None or not 1e-30 < abs(divisor) < 1e30:
        return None
    return T.expand(sources[0] * (1 / divisor), quotient.shape)


def erf_plus_one(total: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """As in GELU. The sum hides the low bits of an erf near 0, which are the costly ones."""
    if not is_call(total, "add") or total.dtype != T.F32:
        return None
    for erf, one in (sources, sources[::-1]):
        if is_call(erf, "erf") and T.uniform_value(one) == 1:
            return T.expand(T.apply("erfp1", *erf.sources), total.shape)
    return None


def exp_below_a_peak(power: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """As in a softmax. It cannot overflow, and the difference has been rounded already."""
    if not (is_call(power, "exp") and power.dtype == T.F32 and is_call(sources[0], "sub")):
        return None
    x, peak = sources[0].sources
    is_peak = isinstance(peak.op, Reduce) and peak.op.name in ("max", "fmax")
    return T.apply("decay", *sources) if is_peak and peak.sources[0] is x else None
