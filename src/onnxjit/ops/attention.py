"""Scaled dot-product attention, and rotary position embeddings."""

import functools
import math
from typing import NamedTuple

import onnx_ir as ir

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import require_attribute, require_one_of, require_rank
from onnxjit.ops.matrices import transposed
from onnxjit.ops.registry import operator
from onnxjit.tensor import Operand, Tensor


class Attended(NamedTuple):
    output: Tensor
    stages: tuple[Tensor, Tensor, Tensor, Tensor]
    """The scores when scaled, when capped and when masked; then the probabilities."""


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    bias: Tensor | None = None,
    allowed: Tensor | None = None,
    sinks: Tensor | None = None,
) -> Attended:
    """Attention over [batch, heads, length, width], in the form that fuses into one kernel.

    `k` and `v` may have fewer heads than `q`. The additive `bias` and the boolean `allowed`
    broadcast to [batch, heads, queries, keys]. `sinks` are scores, one for each head, of a key
    whose value is 0. Results are in at least single precision.
    """
    q, k, v = (T.cast(x, T.computed(q.dtype)) for x in (q, k, v))
    k, v = (repeat_heads(x, q.shape[1]) for x in (k, v))
    factor = inverse_root(q.shape[-1], q.dtype) if scale is None else scale
    scaled = T.matmul(q, transposed(k)) * factor
    masked = capped = T.tanh(scaled * (1 / softcap)) * softcap if softcap > 0 else scaled
    if bias is not None:
        bias = T.cast(bias, q.dtype)
        if sinks is not None:  # which take all the weight of a row that the bias hides
            bias = T.maximum(bias, T.limits(q.dtype)[0])
        masked = masked + T.expand(bias, scaled.shape)
    if allowed is not None:
        masked = T.where(T.expand(allowed, scaled.shape), masked, -math.inf)
    sinks = None if sinks is None else T.reshape(T.cast(sinks, q.dtype), (q.shape[1], 1, 1))
    probabilities = T.softmax(masked, -1, sinks)
    return Attended(T.matmul(probabilities, v), (scaled, capped, masked, probabilities))


def inverse_root(width: Size, dtype: T.DType) -> Tensor:
    return 1 / T.sqrt(T.cast(T.from_sizes(width), dtype))


def split_heads(x: Tensor, heads: Size | None) -> Tensor:
    """[batch, length, heads * width] as [batch, heads, length, width]."""
    require_rank(x, 3, "a tensor of packed heads")
    require_attribute(heads is not None, "the number of heads must be given for inputs of 3 axes")
    assert heads is not None
    T.require(dims.at_most(1, heads), "the number of heads must be positive, not ", heads)
    T.require(
        dims.equal(x.shape[2] % heads, 0), "cannot split ", x.shape, " into ", heads, " heads"
    )
    return T.move_axis(T.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    batch, heads, length, width = x.shape
    return T.reshape(T.move_axis(x, 1, 2), (batch, length, heads * width))


def repeat_heads(x: Tensor, heads: Size) -> Tensor:
    """Repeat each entry of axis 1, so that neighbouring heads share it."""
    batch, own, *rest = x.shape
    if own == heads:
        return x
    T.require(dims.equal(heads // own * own, heads), heads, " heads cannot share ", own)
    repeated = T.expand(T.unsqueeze(x, 2), (batch, own, heads // own, *rest))
    return T.reshape(repeated, (batch, heads, *rest))


def band(queries: Size, keys: Size, offset: Operand, left: int, right: int) -> Tensor | None:
    """Which keys lie within `left` and `right` of each query; a negative bound is no bound.

    `offset` is the position of the first query, and may be a tensor [batch, 1, 1, 1].
    """
    query, key = T.positions((queries, keys), 0) + offset, T.positions((queries, keys), 1)
    return all_of(
        key >= query - min(left, dims.LARGEST_SIZE) if left >= 0 else None,
        key <= query + min(right, dims.LARGEST_SIZE) if right >= 0 else None,
    )


def all_of(*masks: Tensor | None) -> Tensor | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(Tensor.__and__, given) if given else None


@operator("Attention", since=23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> list[Tensor]:
    require_one_of("the rank of Q", q.rank, (3, 4))
    require_rank(k, q.rank, "K")
    require_rank(v, q.rank, "V")
    require_one_of("qk_matmul_output_mode", qk_matmul_output_mode, (0, 1, 2, 3))
    require_attribute((past_key is None) == (past_value is None), "give both pasts or neither")
    packed, dtype = q.rank == 3, q.dtype
    if packed:
        q, k, v = map(
            split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads), strict=True
        )
    offset: Operand = 0
    if past_key is not None and past_value is not None:
        k, v = T.concat([past_key, k], 2), T.concat([past_value, v], 2)
        offset = past_key.shape[2]
    queries, keys = q.shape[2], k.shape[2]
    unpadded = None
    if key_counts is not None:
        counts = T.reshape(key_counts, (q.shape[0], 1, 1, 1))
        offset, unpadded = counts - queries, T.arange(keys) < counts
    bias, chosen = _bias_or_choice(mask, keys)
    near = band(queries, keys, offset, left_window_size, 0 if is_causal else right_window_size)
    allowed = all_of(chosen, near, unpadded)
    precise = T.cast(q, T.F64) if softmax_precision == ir.DataType.DOUBLE else q
    y, stages = attend(precise, k, v, scale=scale, softcap=softcap, bias=bias, allowed=allowed)
    scores = stages[qk_matmul_output_mode]
    if mask is not None or key_counts is not None or left_window_size >= 0:
        visible = all_of(allowed, None if bias is None else ~T.equal(bias, -math.inf))
        assert visible is not None
        sees_any = T.reduce("max", visible, [-1])
        y = T.where(sees_any, y, 0)
        scores = T.where(sees_any, scores, 0) if qk_matmul_output_mode == 3 else scores
    return [T.cast(merge_heads(y) if packed else y, dtype), k, v, T.cast(scores, dtype)]


def rotate(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turn pairs of elements along the last axis, by one angle of `cos` and `sin` for each pair.

    Pairs are neighbours if `interleaved`, else half the turned width apart. The rest is kept.
    """
    *outer, width = x.shape
    half = cos.shape[-1]
    T.require(dims.at_most(2 * half, width), "cannot turn ", half, " pairs in a width of ", width)
    axis, split = (-1, (half, 2)) if interleaved else (-2, (2, half))
    working = T.computed(x.dtype)
    pairs = T.cast(T.reshape(T.narrow(x, -1, 0, 2 * half), (*outer, *split)), working)
    cos, sin = (T.unsqueeze(T.cast(angles, working), axis) for angles in (cos, sin))
    signs = T.constant([-1, 1] if interleaved else [[-1], [1]], working)
    turned = pairs * cos + T.narrow(pairs, axis, 1, 2, -1) * (sin * signs)
    kept = T.narrow(x, -1, 2 * half, width - 2 * half)
    return T.concat([T.reshape(T.cast(turned, x.dtype), (*outer, 2 * half)), kept], -1)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    require_one_of("the rank of X", x.rank, (3, 4))
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    batch, _, length, width = heads.shape
    turned = rotary_embedding_dim or width

    def angles(cache: Tensor) -> Tensor:
        require_rank(cache, 3 if position_ids is None else 2, "a cache of angles")
        T.require_equal(2 * cache.shape[-1], turned, "the turned width and twice the cache's")
        chosen = cache if position_ids is None else T.take(cache, position_ids, 0)
        return T.unsqueeze(T.expand(chosen, (batch, length, turned // 2)), 1)

    y = rotate(heads, angles(cos), angles(sin), interleaved=bool(interleaved))
    return merge_heads(y) if x.rank == 3 else y


def _bias_or_choice(mask: Tensor | None, keys: Size) -> tuple[Tensor | None, Tensor | None]:
    """A mask as numbers to add, or as booleans. Keys beyond its end are hidden."""
    if mask is None:
        return None, None
    require_rank(mask, 1, "the mask", or_more=True)
    if mask.dtype != T.BOOL:
        mask = T.cast(mask, mask.dtype if T.is_float(mask.dtype) else T.F32)
    if not T.assume(dims.equal(mask.shape[-1], keys)):
        hidden = T.constant(False if mask.dtype == T.BOOL else -math.inf, mask.dtype)
        mask = T.pad(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), keys - mask.shape[-1]], hidden)
    return (None, mask) if mask.dtype == T.BOOL else (mask, None)
