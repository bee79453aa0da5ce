"""Rules that fold a convolution's neighbours into it, or move them to where they save work."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.nodes import NodeSite, graph_of, has_one_reader, made_by, operand
from onnxjit.optimize.rules import Declined, Outcome, rule
from onnxjit.tensor import Array

_CONVOLUTIONS = ("Conv", "ConvTranspose")


@rule("ConvBNFusion", "BatchNormalization")
def fold_batch_norm(editor: Editor, node: ir.Node) -> Outcome:
    conv = made_by(node.inputs[0], *_CONVOLUTIONS)
    if conv is None or editor.site(node) is None:
        return None
    if len(node.outputs) > 1 or node.attributes.get_int("training_mode"):
        return Declined("it is in training mode")
    arrays = map(editor.facts.constant, node.inputs[1:])
    vectors = [array.astype(T.F64) for array in arrays if array is not None and array.ndim == 1]
    if len(vectors) < 4:
        return Declined("its statistics are not constant vectors")
    scale, bias, mean, variance = vectors
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return _absorb(editor, conv, gain, bias - mean * gain)


@rule("ConvMulFusion", "Mul")
def fold_scale(editor: Editor, node: ir.Node) -> Outcome:
    found = _per_channel(editor, node)
    return _absorb(editor, found[0], found[1], None) if isinstance(found, tuple) else found


@rule("ConvAddFusion", "Add")
def fold_bias(editor: Editor, node: ir.Node) -> Outcome:
    found = _per_channel(editor, node)
    return _absorb(editor, found[0], None, found[1]) if isinstance(found, tuple) else found


def _per_channel(editor: Editor, node: ir.Node) -> tuple[ir.Node, Array] | Declined | None:
    """The convolution on one side, and the constant on the other as a vector."""
    for value, other in zip(node.inputs, reversed(node.inputs), strict=True):
        conv, array = made_by(value, *_CONVOLUTIONS), editor.facts.constant(other)
        x = editor.facts.tensor(value)
        if conv is None or array is None or x is None:
            continue
        shape = (1,) * (x.rank - array.ndim) + array.shape
        if len(shape) > x.rank or array.size != shape[1] or shape[1] not in (1, x.shape[1]):
            return Declined("the constant varies along more than the channels")
        return conv, array.reshape(-1).astype(T.F64)
    return None


def _absorb(editor: Editor, conv: ir.Node, gain: Array | None, shift: Array | None) -> Outcome:
    """`conv * gain + shift` as one convolution."""
    if not has_one_reader(conv.outputs[0]):
        return Declined("the convolution has other readers")
    graph, weights = graph_of(conv), editor.facts.constant(conv.inputs[1])
    given = conv.inputs[2] if len(conv.inputs) > 2 else None
    bias = np.zeros(1) if given is None else editor.facts.constant(given)
    if weights is None or bias is None:
        return Declined("the weights are not constant")
    grouped, channels = _by_output_channel(conv, weights)
    changed = {}
    with np.errstate(all="ignore"):
        if gain is not None:
            if not has_one_reader(operand(conv, 1)):
                return Declined("the weights are shared")
            gains = np.broadcast_to(gain, math.prod(channels)).reshape(channels)
            changed["W"] = (grouped * gains).reshape(weights.shape).astype(weights.dtype)
            bias = bias * gain
        if given is not None or shift is not None:
            bias = bias if shift is None else bias + shift
            changed["B"] = np.broadcast_to(bias, math.prod(channels)).astype(weights.dtype)
    if not all(np.isfinite(array).all() for array in changed.values()):
        return Declined("the new weights would not be finite")
    name = operand(conv, 1).name
    settings = {key: editor.constant(graph, a, f"{name}_{key}") for key, a in changed.items()}
    return editor.copy(conv, {}, **settings)  # type: ignore[arg-type]


def _by_output_channel(conv: ir.Node, weights: Array) -> tuple[Array, Sequence[int]]:
    """A view of the weights, and the shape in which the output channels broadcast to it."""
    if conv.op_type == "Conv":
        return weights.reshape(len(weights), -1), (len(weights), 1)
    groups, each = conv.attributes.get_int("group", 1), weights.shape[1]
    return weights.reshape(groups, len(weights) // groups, each, -1), (groups, 1, each, 1)


@rule("Pad_Fusion", "Conv")
def fold_padding(editor: Editor, node: ir.Node) -> Outcome:
    pad = made_by(node.inputs[0], "Pad")
    if pad is None or editor.site(node) is None or not (site := editor.site(pad)):
        return None
    fills = filter(lambda x: x is not None, map(site.setting, ("value", "constant_value")))
    is_zero = all(T.uniform_value(fill) == 0 for fill in fills)  # type: ignore[arg-type]
    if pad.attributes.get_string("mode", "constant") != "constant" or not is_zero:
        return Declined("the padding is not zeros")
    if node.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return Declined("the convolution pads by itself")
    amounts = np.zeros((2, site.rank), T.I64)
    axes = site.integers("axes") or range(site.rank)
    amounts[:, axes] = np.reshape(site.integers("pads") or [], (2, -1))
    if amounts[:, :2].any() or amounts.min() < 0:
        return Declined("it crops, or pads the batch or the channels")
    is_valid = node.attributes.get_string("auto_pad") == "VALID"
    own = None if is_valid else node.attributes.get_ints("pads")
    pads = amounts[:, 2:].reshape(-1) + (own or 0)
    return editor.copy(node, {0: operand(pad)}, pads=pads.tolist(), auto_pad="NOTSET")


@rule("PoolPushdown", "AveragePool", "GlobalAveragePool")
def pool_first(editor: Editor, node: ir.Node) -> Outcome:
    """A 1×1 convolution of averages is the average of its results, and has fewer pixels."""
    conv = made_by(node.inputs[0], "Conv")
    if conv is None or not (site := editor.site(conv)) or not (pool := editor.site(node)):
        return None
    if not reads_one_pixel(site):
        return None
    if node.op_type == "AveragePool" and set(pool.integers("strides") or []) <= {1}:
        return None
    if not has_one_reader(conv.outputs[0]) or conv.graph is not node.graph:
        return Declined("the convolution has other readers, or is in an outer graph")
    is_padded = any(pool.integers("pads") or []) or "SAME" in (pool.text("auto_pad") or "")
    if is_padded and node.attributes.get_int("count_include_pad"):
        return Declined("the padding would take a share of the bias")
    if site.x.dtype not in (T.F32, T.F64):
        return Declined("the averages would be rounded to a short type")
    [averages] = editor.copy(node, {0: operand(conv)})
    return editor.copy(conv, {0: averages})


def reads_one_pixel(conv: NodeSite) -> bool:
    """Whether each pixel of its result comes from the one in the same place."""
    weights = conv.inputs[1]
    is_plain = set(conv.integers("strides") or []) <= {1} and not any(conv.integers("pads") or [])
    return weights is not None and set(weights.shape[2:]) == {1} and is_plain
