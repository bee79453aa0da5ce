"""Telling from the model alone that a tensor will be full of zeros."""

from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, Pad, View
from onnxjit.tensor.pointwise import bound_on, is_call

_MOST_STEPS_BACK = 12


def is_rectified(x: Tensor, steps: int = _MOST_STEPS_BACK) -> bool:
    """Whether it has the zeros of a ReLU, which are usually half of its elements or more."""
    if steps == 0 or x.is_fixed:
        return False
    if bounded := bound_on(x):
        name, inner, bound = bounded
        return bound == 0 if name == "max" else bound > 0 and is_rectified(inner, steps - 1)
    if isinstance(x.op, View | Pad) or is_call(x, "div"):
        deciding = x.sources[:1]
    elif isinstance(x.op, Concat):
        deciding = x.sources
    elif is_call(x, "mul"):
        # Not any factor will do: that of a hard swish is a ReLU that is seldom 0.
        deciding = tuple(source for source in x.sources if source.size == x.size)
    else:
        return False
    return bool(deciding) and all(is_rectified(source, steps - 1) for source in set(deciding))
