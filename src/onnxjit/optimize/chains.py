"""Rules that make one Reshape, or one Slice, of several."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Shape, Size
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import NodeSite, graph_of, has_one_reader, made_by, operand
from onnxjit.optimize.rules import Declined, Outcome, rule

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ENDLESS = 2**63 - 1

Span = tuple[int, int, int]
"""A start, an end and a step."""


def spell_shape(wanted: Sequence[Size], source: Shape) -> list[int] | None:
    """A constant with which Reshape gives `wanted`, for all sizes, empty axes among them."""

    def entry(axis: int, size: Size) -> int:
        if isinstance(size, int) and size > 0:
            return size
        return 0 if axis < len(source) and size == source[axis] else -1

    entries = [entry(axis, size) for axis, size in enumerate(wanted)]
    is_ambiguous = entries.count(-1) > 1 or (-1 in entries and 0 in entries)
    return None if is_ambiguous else entries


@rule("ReshapeFusion", "Reshape")
def make_shape_constant(editor: Editor, node: ir.Node) -> Outcome:
    """Exporters compute shapes that 0 and -1 can say."""
    site, shape = editor.site(node), editor.facts.tensor(node.inputs[-1])
    if site is None or shape is None or T.array_of(shape) is not None:
        return None
    entries = spell_shape(site.outputs[0].shape, site.x.shape)
    if entries is None and (asked := T.known_sizes(shape)) is not None:
        entries = _with_own_wildcard(site, asked.tolist())
    if entries is None:
        return Declined("no constant gives this shape for all sizes")
    return _reshaped(editor, node, operand(node), entries)


def _with_own_wildcard(site: NodeSite, asked: Sequence[Size]) -> list[int] | None:
    """Where the model wrote -1 itself, it fails on empty tensors either way."""
    if -1 not in asked:
        return None
    entries = spell_shape([1 if size == -1 else size for size in asked], site.x.shape)
    if entries is None or -1 in entries:
        return None
    return [-1 if size == -1 else entry for size, entry in zip(asked, entries, strict=True)]


@rule("ReshapeChainFusion", *RESHAPES)
def join_reshapes(editor: Editor, node: ir.Node) -> Outcome:
    inner = made_by(node.inputs[0], *RESHAPES)
    if inner is None or not (first := editor.site(inner)) or not (last := editor.site(node)):
        return None
    if (entries := spell_shape(last.outputs[0].shape, first.x.shape)) is not None:
        return _reshaped(editor, node, operand(inner), entries)
    shape = last.setting("shape")
    asked = None if shape is None else T.known_sizes(shape)
    never_zero = asked is not None and all(dims.equal(size, 0) == 0 for size in asked.flat)
    if never_zero or last.integers("allowzero") == [1]:
        return editor.copy(node, {0: operand(inner)})
    return Declined("its shape may refer to the sizes of its input")


def _reshaped(editor: Editor, node: ir.Node, x: ir.Value, entries: list[int]) -> Outcome:
    if node.op_type != "Reshape":
        return [editor.add(graph_of(node), "Reshape", x, shape=entries)]
    zero_copies = {"allowzero": 0} if "allowzero" in node.attributes else {}
    return editor.copy(node, {0: x}, shape=entries, **zero_copies)  # type: ignore[arg-type]


@rule("SliceChainFusion", "Slice")
def join_slices(editor: Editor, node: ir.Node) -> Outcome:
    inner = made_by(node.inputs[0], "Slice")
    if inner is None or not (first := editor.site(inner)) or not (last := editor.site(node)):
        return None
    if not has_one_reader(operand(node)):
        return Declined("the first slice has other readers")
    spans = _spans(first)
    for axis, span in _spans(last).items():
        if axis in spans and min(*span, *spans[axis]) < 0:
            return Declined("both cut one axis, and one counts from its end")
        spans[axis] = _within(spans[axis], span) if axis in spans else span
    starts, ends, steps = map(list, zip(*spans.values(), strict=True)) if spans else ([], [], [])
    settings = {"starts": starts, "ends": ends, "axes": list(spans)}
    if set(steps) - {1}:
        settings["steps"] = steps
    return [editor.add(graph_of(node), "Slice", operand(inner), **settings)] if spans else None


def _spans(site: NodeSite) -> dict[int, Span]:
    starts, ends = site.integers("starts") or [], site.integers("ends") or []
    axes = site.integers("axes") or range(len(starts))
    spans = zip(starts, ends, site.integers("steps") or [1] * len(starts), strict=True)
    return {axis % site.rank: span for axis, span in zip(axes, spans, strict=True)}


def _within(outer: Span, inner: Span) -> Span:
    start, end, step = outer
    first, last, stride = inner
    return (
        min(start + first * step, _ENDLESS),
        min(start + last * step, end),
        min(step * stride, _ENDLESS),
    )
