"""Running a large batch a few samples at a time, so that what one step writes is still in the
cache for the next, and the arena does not grow with the batch.
"""

from collections.abc import Sequence

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.kernels.base import THREADS
from onnxjit.lower.steps import Launch, Step

_CACHED_BYTES_PER_THREAD = 4 << 20


def samples_at_once(steps: Sequence[Step], batch: Symbol) -> Size:
    """The size of each part. The last may be smaller."""
    return dims.ceildiv(batch, dims.maximum(batch // _fitting(steps, batch), 1))


def _fitting(steps: Sequence[Step], batch: Symbol) -> Size:
    """As many as fit in the cache; but enough that their data outweighs the weights read again."""
    moved = [step.nbytes for step in steps if isinstance(step, Launch)]
    none, one = ([dims.substitute(size, {batch: count}) for size in moved] for count in (0, 1))
    own = [total - weights for total, weights in zip(one, none, strict=True)]
    largest = max(own, key=dims.typical, default=0)
    fitting = _CACHED_BYTES_PER_THREAD * THREADS // dims.maximum(largest, 1)
    return dims.maximum(fitting, sum(none) // dims.maximum(sum(own), 1) + 1)
