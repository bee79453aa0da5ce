"""Moving a 1×1 convolution before the Resize that enlarges its input, where it has fewer pixels."""

import functools
import itertools

import numpy as np
import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.resize import stretched_axes
from onnxjit.optimize.convolutions import reads_one_pixel
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import NodeSite, graph_of, has_one_reader, made_by, operand
from onnxjit.optimize.rules import Declined, Outcome, rule

_LEAST_CHANNELS = 32
"""With fewer, enlarging the result costs about as much as is saved."""


@rule("ResizePushup", "Conv")
def convolve_first(editor: Editor, conv: ir.Node) -> Outcome:
    """Of a Concat's channels, each enlarged piece gets its own share of the weights."""
    site, graph = editor.site(conv), graph_of(conv)
    if site is None or not reads_one_pixel(site) or conv.attributes.get_int("group", 1) != 1:
        return None
    pieces = _pieces(editor, operand(conv))
    found = (_enlarging(editor, x) if x.graph is graph else None for x, _ in pieces)
    resizes = {n: resize for n, resize in enumerate(found) if resize}
    if not resizes:
        return None
    weights = editor.facts.constant(conv.inputs[1])
    if weights is None or weights.dtype not in (T.F32, T.F64) or not np.isfinite(weights).all():
        return Declined("the weights are not finite constants of float32 or float64")
    shares = np.split(weights, list(itertools.accumulate(count for _, count in pieces))[:-1], 1)
    terms: list[ir.Value] = []

    def convolved(x: ir.Value, share: T.Array) -> ir.Value:
        """The first term takes the bias, which stays the same when it is enlarged."""
        own = editor.constant(graph, np.ascontiguousarray(share), operand(conv, 1).name)
        return editor.add(graph, "Conv", x, own) if terms else editor.copy(conv, {0: x, 1: own})[0]

    if plain := [n for n in range(len(pieces)) if n not in resizes]:
        first, *others = (pieces[n][0] for n in plain)
        x = editor.add(graph, "Concat", first, *others, axis=1) if others else first
        terms.append(convolved(x, np.concatenate([shares[n] for n in plain], 1)))
    for n, resize in resizes.items():
        small = convolved(operand(resize.node), shares[n])
        terms.append(_resized(editor, resize, small, len(weights) - pieces[n][1]))
    return [functools.reduce(lambda a, b: editor.add(graph, "Add", a, b), terms)]


def _pieces(editor: Editor, x: ir.Value) -> list[tuple[ir.Value, int]]:
    """What its channels are joined from, and how many each gives. Nothing if that is not known."""
    join, values = made_by(x, "Concat"), [x]
    if join and has_one_reader(x) and (site := editor.site(join)):
        is_of_channels = join.attributes.get_int("axis") in (1, 1 - site.rank)
        values = [operand(join, n) for n in range(len(join.inputs))] if is_of_channels else values
    counts = [t.shape[1] for t in map(editor.facts.tensor, values) if t is not None]
    is_known = len(counts) == len(values) and dims.is_static(counts)
    return list(zip(values, map(dims.typical, counts), strict=True)) if is_known else []


def _enlarging(editor: Editor, value: ir.Value) -> NodeSite | None:
    """The Resize that makes this value for one reader, if it only blends neighbouring pixels."""
    node = made_by(value, "Resize", "Upsample")
    site = editor.site(node) if node and has_one_reader(value) else None
    if site is None:
        return None
    is_plain = site.text("keep_aspect_ratio_policy") in (None, "stretch")
    is_plain &= not (site.text("coordinate_transformation_mode") or "").startswith("tf_")
    [large], small = site.outputs, site.x
    gains = dims.typical(small.shape[1]) >= _LEAST_CHANNELS
    gains &= dims.typical(large.size) >= 2 * dims.typical(small.size)
    return site if is_plain and gains and {0, 1}.isdisjoint(stretched_axes(site)) else None


def _resized(editor: Editor, resize: NodeSite, x: ir.Value, more_channels: int) -> ir.Value:
    sizes, given = resize.setting("sizes"), resize.input("sizes")
    if sizes is None or sizes.size == 0 or given is None:
        return editor.copy(resize.node, {0: x})[0]
    axes = np.array(resize.integers("axes") or range(resize.rank)) % resize.rank
    growth = editor.constant(graph_of(x), np.where(axes == 1, more_channels, 0).astype(T.I64))
    return editor.copy(resize.node, {0: x}, sizes=editor.add(graph_of(x), "Add", given, growth))[0]
