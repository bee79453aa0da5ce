"""Multi-head attention as ONNX Runtime's transformer optimizer writes it."""

import itertools
from collections.abc import Sequence
from typing import Any

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import require_rank
from onnxjit.ops.attention import attend, band, merge_heads, split_heads
from onnxjit.ops.microsoft.quantized import matmul_integer_to_float
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor


def refuse_features(**used: object) -> None:
    """Each keyword names an input or attribute that must be left out, or be 0."""
    for name, value in used.items():
        is_used = isinstance(value, Tensor) or bool(value)
        T.require(int(not is_used), f"{name} is not supported", error=errors.NotImplemented)


def split_last(x: Tensor, widths: Sequence[Size]) -> list[Tensor]:
    fits = dims.equal(x.shape[-1], sum(widths)) * dims.at_most(0, min(widths, key=dims.typical))
    T.require(fits, "cannot split ", x.shape, " into Q, K and V of the widths ", tuple(widths))
    starts = itertools.accumulate(widths, initial=0)
    return [T.narrow(x, -1, start, width) for start, width in zip(starts, widths, strict=False)]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    refuse_features(past_sequence_length=past_length, cache_indirection=cache_indirection)
    if k is None:
        q, k, v = _unpack(q, 3)
    elif v is None:
        k, v = _unpack(k, 2)
    assert v is not None
    are_cached = k.rank == 4  # the keys and values of cross-attention, which already have a bias
    if bias is not None:
        widths = [q.shape[-1], q.shape[-1], bias.size - 2 * q.shape[-1]]
        q_bias, k_bias, v_bias = split_last(bias, widths)
        q, k, v = (q + q_bias, k, v) if are_cached else (q + q_bias, k + k_bias, v + v_bias)
    q = split_heads(q, num_heads)
    if not are_cached:
        k, v = split_heads(k, num_heads), split_heads(v, num_heads)
    past: Size = 0
    if past_key is not None and past_value is not None:
        k, v, past = T.concat([past_key, k], 2), T.concat([past_value, v], 2), past_key.shape[2]
    queries, keys = q.shape[2], k.shape[2]
    if key_mask is not None:
        visible = _visible(key_mask, q.shape[0], keys)
        penalty = T.where(visible, 0, T.constant(mask_filter_value, T.F32))
        score_bias = penalty if score_bias is None else T.cast(score_bias, T.F32) + penalty
    earlier = band(queries, keys, past, -1, 0) if unidirectional and queries != 1 else None
    y, stages = attend(q, k, v, scale=scale or None, bias=score_bias, allowed=earlier)
    return [T.cast(merge_heads(y), q.dtype), k, v, T.cast(stages[2], q.dtype)]


@operator("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    refuse_features(past_sequence_length=past_length)
    projected = T.matmul(x, weights)
    projected = projected if bias is None else projected + bias
    return _self_attention(projected, key_mask, past, score_bias, **attributes)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    key_mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    return _self_attention(projected, key_mask, past, None, **attributes)


def _self_attention(
    projected: Tensor,
    key_mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    """`past` and the second result hold the keys and the values, stacked."""
    refuse_features(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    q, k, v = split_last(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3)
    pasts = [] if past is None else [T.take(past, T.constant(n), 0) for n in range(2)]
    y, k, v, _ = multi_head_attention(q, k, v, None, key_mask, score_bias, *pasts, **attributes)
    if k.shape != v.shape:
        return [y]
    return [y, T.concat([T.unsqueeze(k, 0), T.unsqueeze(v, 0)], 0)]


def _unpack(packed: Tensor, count: int) -> list[Tensor]:
    """[batch, length, heads, `count`, width] as `count` of [batch, length, heads * width]."""
    require_rank(packed, 5, "a packed input")
    batch, length, heads, parts, width = packed.shape
    T.require_equal(parts, count, "the numbers of packed tensors given and expected")
    shape = (batch, length, heads * width)
    return [T.reshape(T.narrow(packed, 3, n, 1), shape) for n in range(count)]


def _visible(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """Any form of mask, as booleans that broadcast to [batch, heads, queries, keys].

    A vector holds the end of each sequence, and then perhaps the start of each.
    """
    if mask.rank != 1:
        return T.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    has_starts = dims.equal(mask.size, 2 * batch)
    fits = dims.either(dims.equal(mask.size, batch), has_starts)
    T.require(fits, "a mask of shape ", mask.shape, " does not fit a batch of ", batch)

    def entries(first: Size) -> Tensor:
        return T.reshape(T.narrow(mask, 0, first, batch), (batch, 1, 1, 1))

    positions = T.cast(T.arange(keys), mask.dtype)
    before_end = positions < entries(0)
    if has_starts == 0 or mask.size == batch:
        return before_end
    return before_end & (positions >= entries(mask.size - batch) * has_starts)
