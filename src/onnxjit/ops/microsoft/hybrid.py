"""The layers that hybrid decoders, such as Qwen3.5 and LFM2, have in place of attention."""

from functools import partial

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.activations import softplus, swish
from onnxjit.ops.arguments import (
    in_float32,
    require_attribute,
    require_one_of,
    require_rank,
    require_shape,
    scalar,
)
from onnxjit.ops.convolution import causal_conv_with_state
from onnxjit.ops.linear_attention import attend_linearly, by_head, linear_attention
from onnxjit.ops.microsoft.attention import refuse_features, split_last
from onnxjit.ops.normalization import rms_normalization
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor

_LEAST_SQUARED_NORM = 1e-12


@operator("CausalConvWithState", domain=MICROSOFT)
def causal_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    **only_for_cuda: int,
) -> tuple[Tensor, Tensor]:
    require_one_of("ndim", ndim, [1])
    refuse_features(state_channels_last=state_channels_last != -1, **only_for_cuda)
    convolve = partial(causal_conv_with_state, activation=activation, dilation=dilation)
    if not channels_last:
        return convolve(x, weights, bias, past)
    require_rank(x, 3, "the input", or_more=True)
    channels = x.shape[2:]

    def channels_first(x: Tensor) -> Tensor:
        return T.move_axis(T.reshape(x, (*x.shape[:2], dims.product(channels))), 2, 1)

    past = None if past is None else channels_first(past)
    y, present = convolve(channels_first(x), weights, bias, past)
    y, present = (T.move_axis(result, 1, 2) for result in (y, present))
    return T.reshape(y, x.shape), T.reshape(present, (*present.shape[:2], *channels))


@operator("LinearAttention", domain=MICROSOFT)
def linear_attention_of_any_heads(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> list[Tensor]:
    """`kv_num_heads` counts the values. The keys have as many heads as fit."""
    refuse_features(state_window=state_window)
    require_rank(k, 3, "the keys")
    depth = dims.maximum(by_head(q, q_num_heads).shape[3], 1)
    return linear_attention(
        q, k, v, past, decay, beta,
        q_num_heads=q_num_heads,
        kv_num_heads=T.static_size(k.shape[2] // depth, "the number of key heads"),
        v_num_heads=kv_num_heads,
        update_rule=update_rule,
        scale=scale,
    )  # fmt: skip


@operator("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(
    a: Tensor, bias: Tensor, factors: Tensor, b: Tensor | None = None
) -> list[Tensor]:
    """The logarithm of the decay, and the rate of the update."""
    decay = T.demote(factors * softplus(T.promote(a) + bias), a.dtype)
    return [decay] if b is None else [decay, T.sigmoid(b)]


@operator("GatedDeltaNet", domain=MICROSOFT)
def gated_delta_net(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    past: Tensor | None = None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    state_update_active: Tensor | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    qk_l2_norm: int = 0,
    beta_activation: str = "none",
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    """Its state is transposed. Tokens may lie along one axis, with as many for each sample."""
    refuse_features(cu_seqlens=cu_seqlens, state_update_capacity=state_update_capacity)
    require_attribute(past is not None, "initial_state is needed, since it gives the batch size")
    assert past is not None
    require_one_of("beta_activation", beta_activation, ("none", "sigmoid"))
    require_rank(past, 4, "initial_state")
    batch, heads, width, depth = past.shape
    outer, dtype = q.shape[: -1 if k is None else -2], q.dtype
    tokens = outer[1] if len(outer) == 2 else dims.product(outer) // dims.maximum(batch, 1)

    def by_token(x: Tensor) -> Tensor:
        return T.reshape(T.promote(x), (batch, tokens, dims.product(x.shape[len(outer) :])))

    if k is None or v is None:
        q, k, v = split_last(q, [*[(q.shape[-1] - heads * width) // 2] * 2, heads * width])
    q, k = (by_head(x, x.shape[2] // dims.maximum(depth, 1)) for x in map(by_token, (q, k)))
    if qk_l2_norm:
        q, k = (x / T.sqrt(T.reduce("add", x * x, [3]) + _LEAST_SQUARED_NORM) for x in (q, k))
    if decay is not None:
        raw = by_head(by_token(decay), heads)
        decay = _log_decay(raw, a_log, dt_bias, gate_activation, gate_lower_bound)
        decay = T.reshape(decay, (batch, tokens, heads * decay.shape[3]))
    if beta is not None:
        beta = T.sigmoid(by_token(beta)) if beta_activation == "sigmoid" else by_token(beta)
    v, past = by_head(by_token(v), heads), T.move_axis(past, 2, 3)
    y, state = attend_linearly(q, k, v, past, decay, beta, update_rule, scale)
    return [T.demote(T.reshape(y, (*outer, *y.shape[2:])), dtype), T.move_axis(state, 2, 3)]


def _log_decay(
    raw: Tensor, a_log: Tensor | None, bias: Tensor | None, activation: str, least: float
) -> Tensor:
    """`raw` is [batch, tokens, heads, 1 or depth]."""
    require_one_of("gate_activation", activation, ("none", "softplus", "qwen", "sigmoid", "kda"))
    if activation == "none":
        return raw
    T.require(int(a_log is not None and bias is not None), "the gate needs a_log and dt_bias")
    assert a_log is not None and bias is not None
    heads = raw.shape[2]
    rates = T.exp(T.reshape(a_log, (heads, 1)))
    biased = raw + T.reshape(bias, (heads, bias.size // heads))
    if activation in ("softplus", "qwen"):
        return -rates * softplus(biased)
    return least * T.sigmoid(rates * biased)


@operator("GatedRMSNorm", domain=MICROSOFT)
@in_float32
def gated_rms_normalization(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    """Each stretch of a row that is as long as `scale` is normalized by itself."""
    require_one_of("activation", activation, ("silu", "swish", "sigmoid"))
    require_rank(x, 1, "X", or_more=True)
    heads = (*x.shape[:-1], x.shape[-1] // dims.maximum(scale.size, 1), scale.size)
    gate = T.reshape(require_shape(gate, x.shape, "the gate"), heads)
    gate = T.sigmoid(gate) if activation == "sigmoid" else swish(gate)
    return T.reshape(rms_normalization(T.reshape(x, heads), scale, epsilon=epsilon) * gate, x.shape)


@operator("GatedAdd", domain=MICROSOFT)
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    refuse_features(gate_weight=gate_weight)
    return x + y * gate


@operator("ScaledSiLU", domain=MICROSOFT)
@in_float32
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1.0) -> Tensor:
    return swish(x * (alpha if scale is None else scalar(scale, "the scale")))
