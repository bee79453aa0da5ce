"""Joins in the forms whose pieces can be written straight into their places."""

from collections.abc import Sequence

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.tensor import Tensor
from onnxjit.tensor.movement import Concat, Remap
from onnxjit.tensor.traversal import Rule


def simplify_joins() -> Rule:
    """Neighbouring slices become one piece again, and a join builds on any that it only extends."""
    earlier: dict[tuple[int, tuple[Tensor, ...]], Tensor] = {}

    def rule(join: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        if not isinstance(join.op, Concat):
            return None
        axis = join.op.axis
        start = earlier.get((axis, tuple(sources[:-1])))
        pieces = _mended(sources, axis) if start is None else [start, sources[-1]]
        if sum(piece.shape[axis] for piece in pieces) != join.shape[axis] or any(
            _across(piece, axis) != _across(join, axis) for piece in pieces
        ):
            return None
        earlier[axis, tuple(sources)] = result = T.concat(pieces, axis)
        return result

    return rule


def choose_within_pairs(join: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    """As in a rotary embedding of neighbours. A choice blends, where a join would mask loads."""
    is_last = join.op == Concat(join.rank - 1) and join.dtype == T.F32
    if not is_last or [piece.shape[-1] for piece in sources] != [1, 1]:
        return None
    return T.expand(T.where(T.constant([True, False]), *sources), join.shape)


def _across(x: Tensor, axis: int) -> dims.Shape:
    return x.shape[:axis] + x.shape[axis + 1 :]


def _mended(pieces: Sequence[Tensor], axis: int) -> list[Tensor]:
    mended = [pieces[0]]
    for piece in pieces[1:]:
        both = _as_one_view(mended[-1], piece, axis)
        mended[-1:] = [mended[-1], piece] if both is None else [both]
    return mended


def _as_one_view(first: Tensor, second: Tensor, axis: int) -> Tensor | None:
    """If the second is what the first would show if it went on."""
    view, following = first.op, second.op
    if not (isinstance(view, Remap) and isinstance(following, Remap)):
        return None
    if first.sources[0] is not second.sources[0] or _across(first, axis) != _across(second, axis):
        return None
    index, length = dims.counters(second.shape), first.shape[axis]
    further = (*index[:axis], index[axis] + length, *index[axis + 1 :])
    if view.source_index(first, further) != following.source_index(second, index):
        return None
    shape = (*first.shape[:axis], length + second.shape[axis], *first.shape[axis + 1 :])
    return T.remap(first.sources[0], shape, lambda at: view.source_index(first, at))
