"""Linear attention, as in gated DeltaNets, GLA and RetNet."""

from collections.abc import Sequence

from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import require_attribute, require_one_of, require_rank, require_shape
from onnxjit.ops.attention import inverse_root, split_heads
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor
from onnxjit.tensor.linear_attention import recall


@operator("LinearAttention", since=27)
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,  # only a hint
    output_count: int = 2,
) -> list[Tensor]:
    q, k, v = map(
        by_head, (q, k, v), (q_num_heads, kv_num_heads, v_num_heads or kv_num_heads), strict=True
    )
    inputs = q, k, v, past, decay, beta
    y, *states = attend_linearly(*inputs, update_rule, scale, keeps_states=output_count > 2)
    return [T.reshape(y, (*y.shape[:2], y.shape[2] * y.shape[3])), *states]


def by_head(x: Tensor, heads: Size) -> Tensor:
    """[batch, tokens, heads * width] as [batch, tokens, heads, width]."""
    return T.move_axis(split_heads(x, heads), 1, 2)


def attend_linearly(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    rule: str,
    scale: float,
    *,
    keeps_states: bool = False,
) -> list[Tensor]:
    """The readings, the last state, and if it `keeps_states`, the state after each token.

    `q`, `k` and `v` are `by_head`; `decay` and `beta` are [batch, tokens, anything].
    """
    require_one_of("update_rule", rule, ("linear", "gated", "delta", "gated_delta"))
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        require_attribute(given is not None or word not in rule, f"{rule!r} needs {name}")
    batch, tokens, _, depth = q.shape
    q_heads, k_heads, heads = (T.static_size(x.shape[2], "the number of heads") for x in (q, k, v))
    reading_heads, each = max(q_heads, heads), (batch, tokens, heads)
    pairs = (heads, k_heads), (reading_heads, q_heads), (reading_heads, heads)
    message = f"{q_heads} query heads and {k_heads} key heads cannot serve {heads} value heads"
    require_attribute(all(few > 0 and many % few == 0 for many, few in pairs), message)
    shape = (batch, heads, depth, v.shape[3])
    state = T.full(shape, 0, q.dtype) if past is None else require_shape(past, shape, "the state")
    ones = T.full(each, 1, T.F32)
    by_token = [
        q,
        require_shape(k, (batch, tokens, k_heads, depth), "the keys"),
        require_shape(v, (*each, v.shape[3]), "the values"),
        T.unsqueeze(ones, 3)
        if decay is None or "gated" not in rule
        else _decays(decay, each, depth),
        ones if beta is None or "delta" not in rule else T.expand(beta, each),
    ]
    sources = [T.cast(x, T.F32) for x in (*by_token, state)]
    run = _token_by_token if keeps_states else recall
    readings, *states = run(sources, reading_heads, corrects="delta" in rule)
    y = readings * (scale or inverse_root(depth, T.F32))
    return [T.demote(y, q.dtype), *(T.demote(x, state.dtype) for x in states)]


def _decays(logarithms: Tensor, each: tuple[Size, Size, int], depth: Size) -> Tensor:
    require_rank(logarithms, 3, "decay")
    length = 1 if T.static_size(logarithms.shape[2], "the width of decay") == each[2] else depth
    logarithms = require_shape(logarithms, (*each[:2], each[2] * length), "decay")
    return T.reshape(T.exp(T.cast(logarithms, T.F32)), (*each, length))


def _token_by_token(sources: Sequence[Tensor], heads: int, *, corrects: bool) -> list[Tensor]:
    """As `recall`, with the state after each token as a third result."""
    *by_token, state = sources
    tokens = by_token[0].shape[1]
    if tokens == 0:
        none = T.full((state.shape[0], 0, *state.shape[1:]), 0, T.F32)
        return [*recall(sources, heads, corrects=corrects), none]

    def step(token: Tensor, states: Sequence[Tensor], whole: Sequence[Tensor]) -> list[Tensor]:
        now = [T.take(x, T.unsqueeze(token, 0), 1) for x in whole]
        reading, new = recall([*now, *states], heads, corrects=corrects)
        return [T.always(), new, T.squeeze(reading, 1), new]

    last, readings, states = T.loop(T.from_sizes(tokens), T.always(), [state], by_token, step)
    return [T.move_axis(readings, 0, 1), last, T.move_axis(states, 0, 1)]
