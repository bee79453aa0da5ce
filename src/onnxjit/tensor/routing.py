"""Sending each row to a few of many matrices, so that each matrix is read once."""

from onnxjit.dims import Size
from onnxjit.tensor.contraction import routed_matmul
from onnxjit.tensor.core import Tensor
from onnxjit.tensor.dtypes import I64
from onnxjit.tensor.indexing import bounded, scatter_rows, take
from onnxjit.tensor.movement import arange, expand, full, reshape, unsqueeze
from onnxjit.tensor.scope import require_equal
from onnxjit.tensor.sorting import top_indices


class Routes:
    """`choices` [rows, copies] names a matrix for each copy. Copies travel sorted by that."""

    def __init__(self, choices: Tensor, matrices: Size) -> None:
        self._shape, count = choices.shape, choices.size
        flat = bounded(reshape(choices, [count]), matrices)
        self._order = top_indices(flat, count, largest=False)
        self._matrices = take(flat, self._order, 0)

    def send(self, x: Tensor) -> Tensor:
        """[rows, width] as [rows * copies, width], in the order of travel."""
        require_equal(x.shape[0], self._shape[0], "the rows of the input and of their choices")
        copies = expand(unsqueeze(x, 1), (*self._shape, x.shape[1]))
        return take(reshape(copies, (self._order.size, x.shape[1])), self._order, 0)

    def multiply(
        self,
        sent: Tensor,
        matrices: Tensor,
        biases: Tensor | None = None,
        *,
        may_round: bool = False,
    ) -> Tensor:
        y = routed_matmul(sent, matrices, self._matrices, may_round=may_round)
        return y if biases is None else y + expand(take(biases, self._matrices, 0), y.shape)

    def bring_back(self, sent: Tensor) -> Tensor:
        """As [rows, copies, width]."""
        count = self._order.size
        places = scatter_rows(full((count, 1), 0, I64), self._order, unsqueeze(arange(count), 1))
        return take(sent, reshape(places, self._shape), 0)
