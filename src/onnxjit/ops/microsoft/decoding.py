"""The attention and the rotary embeddings of published decoder models."""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import (
    one_size,
    require_attribute,
    require_one_of,
    require_rank,
    require_shape,
)
from onnxjit.ops.attention import attend, band, merge_heads, rotate, split_heads
from onnxjit.ops.microsoft.attention import refuse_features, split_last
from onnxjit.ops.normalization import rms_normalization
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Operand, Tensor


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,  # already part of the tables
) -> Tensor:
    """A single position is that of the first token of every sequence."""
    heads = _heads_to_turn(x, cos, num_heads)
    if positions.rank < 2:
        positions = T.reshape(positions, (1, 1)) + T.arange(heads.shape[2])
    if rotary_embedding_dim:
        pairs = rotary_embedding_dim // 2
        fits = dims.at_most(0, pairs) * dims.at_most(
            pairs, dims.minimum(cos.shape[1], sin.shape[1])
        )
        T.require(fits, f"the caches cannot turn a width of {rotary_embedding_dim}")
        cos, sin = T.narrow(cos, 1, 0, pairs), T.narrow(sin, 1, 0, pairs)
    y = _rotate_to(heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else merge_heads(y)


@operator("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A token has a position in time, height and width. Each pair turns by one of the three."""
    require_one_of("mrope_layout", mrope_layout, (0, 1))
    heads = _heads_to_turn(x, cos, num_heads)
    batch, _, length, width = heads.shape
    valid = len(mrope_section) == 3 and min(mrope_section) >= 0
    require_attribute(valid, "mrope_section must be three lengths")
    times, heights, widths = mrope_section
    pair = T.arange(sum(mrope_section))
    T.require_equal(
        2 * pair.size, rotary_embedding_dim or width, "the turned width and the sections"
    )
    if mrope_layout == 0:
        is_height, is_width = pair >= times, pair >= times + heights
    else:
        is_height, is_width = (
            T.equal(T.remainder(pair, 3), turn) & (pair < 3 * count)
            for turn, count in ((1, heights), (2, widths))
        )
    positions = require_shape(positions, (3, batch, length), "position_ids")
    time, row, column = (T.move_axis(T.narrow(positions, 0, n, 1), 0, 2) for n in range(3))
    chosen = T.where(is_width, column, T.where(is_height, row, time))
    cos, sin = (T.gather(table, chosen.shape, [chosen, 2]) * scale for table in (cos, sin))
    y = rotate(heads, T.unsqueeze(cos, 1), T.unsqueeze(sin, 1), interleaved=bool(interleaved))
    return y if x.rank == 4 else merge_heads(y)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Tensor]:
    """Sequences are padded on the right; `last_positions` says where each ends after this step."""
    refuse_features(k_scale=k_scale, v_scale=v_scale)
    require_one_of("qk_output", qk_output, (0, 1, 2))
    if k is None or v is None:
        width = q.shape[-1] // (num_heads + 2 * kv_num_heads)
        q, k, v = split_last(q, [heads * width for heads in (num_heads, *[kv_num_heads] * 2)])
    q, k, v = map(split_heads, (q, k, v), (num_heads, kv_num_heads, kv_num_heads), strict=True)
    if q_norm is not None and k_norm is not None:
        q = rms_normalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_normalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if past_key is None or past_value is None:
        past_key, past_value = T.narrow(k, 2, 0, 0), T.narrow(v, 2, 0, 0)
    require_rank(past_key, 4, "past_key")
    batch, _, queries, _ = q.shape

    ends = T.reshape(T.cast(last_positions, T.I64), (batch, 1)) + 1
    new = queries if query_lengths is None else T.reshape(T.cast(query_lengths, T.I64), (batch, 1))
    starts = T.maximum(ends - new, 0)
    room = past_key.shape[2]
    if sliding_window_cache:
        refuse_features(attention_bias=bias, qk_output=qk_output)
        require_one_of("causal", causal, [1])
        capacity, cache_grows = room + k.shape[2], False
    else:
        capacity = dims.maximum(one_size(total_length, "total_sequence_length"), room)
        cache_grows = _cache_grows(starts, room, k.shape[2], capacity)
    start: Operand = room if cache_grows else starts

    if do_rotary:
        T.require(
            int(cos is not None and sin is not None), "do_rotary needs cos_cache and sin_cache"
        )
        assert cos is not None and sin is not None
        positions = T.unsqueeze(T.arange(queries), 0) + start if positions is None else positions
        q, k = (_rotate_to(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    if sliding_window_cache:
        gone, going = (_evicted(tokens, room, local_window_size) for tokens in (starts, ends))
        starts -= gone
    if cache_grows:
        k, v = T.concat([past_key, k], 2), T.concat([past_value, v], 2)
    else:
        k, v = _written(past_key, k, starts, capacity), _written(past_value, v, starts, capacity)
        start = T.unsqueeze(starts, 2, 3)

    keys = k.shape[2]
    if causal:
        allowed = band(queries, keys, start, local_window_size - 1, 0)
    else:
        allowed = T.arange(keys) < T.unsqueeze(ends, 2, 3)
    if bias is not None and not cache_grows:
        bias = _padded(bias, -1, keys - bias.shape[-1], 0)
    if sinks is None and smooth_softmax == 1:
        sinks = T.full([num_heads], 0, q.dtype)
    y, stages = attend(
        q, k, v, scale=scale or None, softcap=softcap, bias=bias, allowed=allowed, sinks=sinks
    )
    if sliding_window_cache:
        kept = T.clip(going - gone + T.arange(room), 0, capacity - 1)
        k, v = _rows(k, kept), _rows(v, kept)
    return [T.cast(merge_heads(y), q.dtype), k, v, T.cast(stages[qk_output + 1], q.dtype)]


def _cache_grows(starts: Tensor, past: Size, new: Size, capacity: Size) -> bool:
    """Whether the new tokens of every sequence may be assumed to follow the whole past."""
    bounds = [T.reduce(name, starts, [0], keepdims=False) for name in ("min", "max")]
    least, most = T.sizes_of(T.concat(bounds, 0), "seqlens_k")
    fits = dims.at_most(most, past) * dims.at_most(most + new, capacity)
    message = ("seqlens_k puts ", new, " tokens after ", most, ", but the past has ", past)
    T.require(fits, *message, " and the total length is ", capacity, error=errors.InvalidArgument)
    return T.assume(dims.equal(least, past)) and T.assume(dims.equal(capacity, past + new))


def _written(past: Tensor, new: Tensor, starts: Tensor, capacity: Size) -> Tensor:
    """Each sequence's past up to its start, then its new tokens, then zeros."""
    joined = _padded(T.concat([past, new], 2), 2, 1, 0)
    places = T.arange(capacity)
    later = past.shape[2] + T.minimum(places - starts, new.shape[2])
    return _rows(joined, T.where(places < starts, places, later))


def _rows(cache: Tensor, chosen: Tensor) -> Tensor:
    """`chosen` is [batch, rows]."""
    batch, heads, _, width = cache.shape
    shape = (batch, heads, chosen.shape[1], width)
    return T.gather(cache, shape, [0, 1, T.unsqueeze(chosen, 1, 3), 3])


def _evicted(tokens: Tensor, room: Size, window: int) -> Tensor:
    """How many of so many tokens have left a cache that drops all it can whenever it overflows."""
    fits = dims.at_most(1, window) * dims.at_most(window, room)
    message = ("a cache of ", room, f" tokens cannot hold a sliding window of {window}")
    T.require(fits, *message, error=errors.InvalidArgument)
    at_once = T.from_sizes(room - window + 1)
    return (T.maximum(tokens - room, 0) + at_once - 1) / at_once * at_once


def _padded(x: Tensor, axis: int, amount: Size, fill: float) -> Tensor:
    after = [amount if other == axis % x.rank else 0 for other in range(x.rank)]
    return T.pad(x, [0] * x.rank, after, T.constant(fill, x.dtype))


def _heads_to_turn(x: Tensor, cos: Tensor, count: int) -> Tensor:
    """Without a `count`, a head is as wide as the table can turn."""
    require_rank(cos, 2, "cos_cache")
    return x if x.rank == 4 else split_heads(x, count or x.shape[-1] // (2 * cos.shape[1]))


def _rotate_to(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """`x` is [batch, heads, length, width], and `positions` [batch or 1, length]."""
    require_rank(positions, 2, "position_ids")
    cos, sin = (T.unsqueeze(T.take(table, positions, 0), 1) for table in (cos, sin))
    return rotate(x, cos, sin, interleaved=bool(interleaved))
