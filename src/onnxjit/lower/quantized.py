"""Recognising an operand of a contraction that is narrow integers underneath."""

from dataclasses import dataclass

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Index
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.core import node
from onnxjit.tensor.movement import View
from onnxjit.tensor.pointwise import broadcast_index, is_call
from onnxjit.tensor.traversal import evaluate_fixed


@dataclass(frozen=True)
class Quantized:
    """`views((codes - zero_point) * scale)`. Without a scale, an integer or float tensor."""

    codes: Tensor
    zero_point: Tensor
    scale: Tensor | None
    views: tuple[Tensor, ...]
    """Innermost first."""

    def viewed(self, part: Tensor) -> Tensor:
        """Something that broadcasts to the codes, in the shape of the operand."""
        part = T.expand(part, self.codes.shape)
        for view in self.views:
            part = node(view.op, [part], view.shape, part.dtype)
        return part

    def array(self, part: Tensor) -> Array:
        return evaluate_fixed(self.viewed(part))

    def read(self, part: Tensor, index: Index) -> Index:
        """Where the operand's element at `index` reads the zero point or the scale."""
        for view in reversed(self.views):
            assert isinstance(view.op, View)
            index = view.op.source_index(view, index)
        return broadcast_index(index, part.shape)

    def varies_with(self, part: Tensor | None, index: Index, *loops: dims.Size) -> bool:
        return part is not None and not dims.symbols_of(*self.read(part, index)).isdisjoint(loops)


def as_quantized(operand: Tensor) -> Quantized | None:
    views: list[Tensor] = []
    while isinstance(operand.op, View):
        views.insert(0, operand)
        operand = operand.sources[0]
    inner, scale = operand, None
    if is_call(inner, "mul"):
        inner, scale = inner.sources
    if is_call(inner, "cast") and inner.dtype == T.F32:
        inner = inner.sources[0]
    elif scale is not None:
        return None
    if not is_call(inner, "center"):
        return None
    codes, zero_point = inner.sources
    if codes.dtype not in (T.U8, T.I8) or codes.shape != operand.shape:
        return None
    return Quantized(codes, zero_point, scale, tuple(views))
