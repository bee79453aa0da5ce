"""Row programs: several passes over one row, such as a softmax or a normalization."""

from collections.abc import Sequence

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point


def worth_keeping(value: E.Expr, loop: Symbol) -> list[E.Expr]:
    """What one pass along `loop` computes, and a later one had better read back."""
    passes = E.folds(value)
    if not passes or any(fold.loops != (loop,) for fold in passes):
        return []
    parts = E.walk(value)
    is_conditional = {
        inner for part in parts if isinstance(part, E.Choose | E.Let) for inner in E.walk(part)[:-1]
    }
    if not is_conditional.isdisjoint(passes):
        return []
    earlier: set[E.Expr] = set()
    kept: dict[E.Expr, None] = {}

    def visit(expr: E.Expr, current: set[E.Expr]) -> None:
        if expr in current or loop not in expr.symbols:
            return
        if expr in earlier and expr not in is_conditional and _is_dear(expr, loop):
            kept[expr] = None
        else:
            current.add(expr)
            for child in expr.children:
                visit(child, current)

    for body in (*(fold.body for fold in passes), value):
        current: set[E.Expr] = set()
        visit(body, current)
        earlier |= current
    return list(kept)


def kept_bytes(kept: Sequence[E.Expr], loop: Symbol, across: int = 1) -> Size:
    """`across` is the width of vectors that lie across the row, if they do."""
    return sum(
        (dims.round_up(loop.extent * across, 64) + 64) * expr.dtype.itemsize for expr in kept
    )


def start_row(
    point: Point, kept: Sequence[E.Expr], loop: Symbol, scratch_offset: Size = 0, across: int = 1
) -> Point:
    """`point`, ready to keep these expressions in scratch memory."""
    point = point.at({})
    point.row, point.filled = loop, {}
    point.kept = {
        expr: point.job.scratch(
            expr.dtype, scratch_offset + kept_bytes(kept[:number], loop, across)
        )
        for number, expr in enumerate(kept)
    }
    return point


def _is_dear(expr: E.Expr, loop: Symbol) -> bool:
    """Whether an element costs more than a load, without what is the same for the whole row."""
    own = E.transform(expr, lambda e: e if loop in e.symbols else E.Argument(e.dtype, 0))
    return E.cost(own) > 1 or any(isinstance(part, E.Checked) for part in E.walk(own))
