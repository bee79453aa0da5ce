"""Attention whose memory is a matrix of a fixed size, which each token updates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit.tensor.control import Compound, TensorType, results_of
from onnxjit.tensor.core import Evaluation, Tensor
from onnxjit.tensor.dtypes import F32, F64, Array


@dataclass(frozen=True)
class Recall(Compound):
    """Each token decays a state S, adds the outer product of its key and an update, and reads S.

    queries, keys  [batch, tokens, their own heads, depth]
    values         [batch, tokens, heads, width]
    decays         [batch, tokens, heads, 1 or depth]
    rates          [batch, tokens, heads]
    state          [batch, heads, depth, width]

    Where one has fewer heads than another, neighbours share them. The results are the readings,
    [batch, tokens, heads of the queries or the state, width], and the last state. All is float32.
    """

    corrects: bool
    """Whether the update is only what S lacks of the value: the delta rule."""

    def evaluate(self, at: Evaluation, /, *sources: Array) -> Sequence[Array]:
        queries, keys, values, decays, rates, state = (x.astype(F64) for x in sources)
        readings = np.empty([at.size(size) for size in self.types[0].shape], F32)

        def shared(x: Array, heads: int) -> Array:
            return x.repeat(heads // x.shape[1], 1)

        for token in range(values.shape[1]):
            key, update = shared(keys[:, token], state.shape[1]), values[:, token]
            state = state * decays[:, token, :, :, None]
            if self.corrects:
                update = update - np.einsum("bhd,bhdw->bhw", key, state)
            state = state + np.einsum("bhd,bhw,bh->bhdw", key, update, rates[:, token])
            read = (shared(x, readings.shape[2]) for x in (queries[:, token], state))
            readings[:, token] = np.einsum("bhd,bhdw->bhw", *read)
        return readings, state.astype(F32)


def recall(sources: Sequence[Tensor], reading_heads: int, *, corrects: bool) -> list[Tensor]:
    """See `Recall`. The caller checks the shapes."""
    _, _, values, _, _, state = sources
    readings = (*values.shape[:2], reading_heads, values.shape[3])
    types = TensorType(readings, F32), TensorType(state.shape, F32)
    return results_of(Recall(types, (), corrects), sources)
