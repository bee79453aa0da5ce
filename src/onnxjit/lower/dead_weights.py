"""Weights that training has decayed to subnormal numbers, which Intel's CPUs multiply slowly."""

import numpy as np

from onnxjit.lower.steps import Launch, Procedure, with_nested
from onnxjit.tensor import F32, Array

_LEAST_WEIGHTS, _SAMPLED_WEIGHTS = 1024, 1 << 16
_LEAST_LIVE_WEIGHT = 2.0**-10


def has_dead_weights(procedure: Procedure) -> bool:
    """Whether a contraction has them beside others that are over 10³⁴ times as large."""
    steps = (inner for step in procedure.steps for inner in with_nested(step))
    contractions = (s for s in steps if isinstance(s, Launch) and s.kernel.operations() != 0)
    buffers = {buffer for step in contractions for buffer in step.buffers}
    return any(b.contents is not None and _is_partly_dead(b.contents) for b in buffers)


def _is_partly_dead(weights: Array) -> bool:
    if weights.dtype != F32 or weights.size < _LEAST_WEIGHTS:
        return False
    # An odd step meets every column of a panel.
    sizes = np.abs(weights.flat[:: weights.size // _SAMPLED_WEIGHTS | 1])
    are_subnormal = (sizes > 0) & (sizes < np.finfo(F32).smallest_normal)
    return bool(are_subnormal.any() and sizes.max() >= _LEAST_LIVE_WEIGHT)
