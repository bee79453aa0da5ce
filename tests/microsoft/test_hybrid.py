"""The layers of hybrid decoders."""

import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, normal, one_node
from harness import run
from models import assert_same, peer_answers

from onnxjit import errors

RULES = ["linear", "gated", "delta", "gated_delta"]


@pytest.mark.parametrize("tokens", [1, 2, 9])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("channels", [None, (20,), (4, 5)])
def test_causal_convolution(tokens, dilation, channels):
    def rows(count):
        return normal(2, count, *channels) if channels else normal(2, 20, count)

    inputs = [rows(tokens), Fixed(normal(20, 1, 4)), Fixed(normal(20)), rows(3 * dilation)]
    settings = {"activation": "silu", "dilation": dilation, "channels_last": int(bool(channels))}
    assert_like_ort(*one_node(MS, "CausalConvWithState", inputs, outputs=2, **settings))


def linear_attention(rule="gated_delta", heads=(2, 2, 2), decays=1, tokens=5, past=True, **more):
    q_heads, k_heads, v_heads = heads
    inputs = [
        normal(2, tokens, q_heads * 8),
        normal(2, tokens, k_heads * 8, seed=1) / 3,
        normal(2, tokens, v_heads * 12),
        normal(2, v_heads, 8, 12) if past else None,
        -abs(normal(2, tokens, v_heads * decays)) if "gated" in rule else None,
        abs(normal(2, tokens, v_heads, seed=2)) / 3 if "delta" in rule else None,
    ]
    settings = {"q_num_heads": q_heads, "kv_num_heads": v_heads, "update_rule": rule} | more
    return one_node(MS, "LinearAttention", inputs, outputs=2, dynamic=2, **settings)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("decays", [1, 8])
def test_linear_attention(rule, decays):
    assert_like_ort(*linear_attention(rule, decays=decays, past=decays == 1))


@pytest.mark.parametrize("heads", [(6, 2, 2), (2, 2, 6), (2, 4, 4), (4, 1, 4)])
def test_shared_heads(heads):
    assert_like_ort(*linear_attention(heads=heads, scale=0.5))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"heads": (3, 2, 2)}, errors.InvalidGraph, "3 query heads and 2 key heads"),
        ({"decays": 3}, errors.InvalidArgument, "decay must have shape"),
        ({"rule": "linear", "update_rule": "delta"}, errors.InvalidGraph, "needs beta"),
        ({"state_window": 2}, errors.NotImplemented, "state_window"),
    ],
)
def test_linear_attention_names_what_is_wrong(settings, error, message):
    with pytest.raises(error, match=message):
        run(*linear_attention(**settings))


@pytest.mark.parametrize("outer", [(2, 3), (6,)])
@pytest.mark.parametrize(
    ("gate", "decay"), [("none", (4,)), ("softplus", (4,)), ("sigmoid", (4, 8))]
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_gated_delta_net(outer, gate, decay, is_packed):
    parts = [normal(*outer, 2, 8), normal(*outer, 2, 8, seed=1), normal(*outer, 4, 12)]
    if is_packed:
        parts = [np.concatenate([part.reshape(*outer, -1) for part in parts], -1), None, None]
    gating = [] if gate == "none" else [Fixed(normal(4)), Fixed(normal(*decay, seed=1))]
    rates = [-abs(normal(*outer, *decay)), normal(*outer, 4, seed=2)]
    inputs = [*parts, None, *rates, normal(2, 4, 12, 8), *gating]
    settings = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    assert_like_ort(*one_node(MS, "GatedDeltaNet", inputs, outputs=2, **settings))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gates(dtype):
    x, y = normal(2, 3, 20, dtype=dtype), normal(2, 3, 20, dtype=dtype, seed=1)
    nodes = [
        ("LinearAttentionGate", [x, normal(20), -abs(normal(20, seed=1)), y], {"outputs": 2}),
        ("GatedRMSNorm", [x, Fixed(normal(5), dtype), y], {}),
        ("GatedRMSNorm", [x, Fixed(normal(20), dtype), y], {"activation": "sigmoid"}),
        ("GatedAdd", [x, y, x[..., :1]], {}),
        ("ScaledSiLU", [x], {"alpha": 0.7}),
        ("ScaledSiLU", [x, np.array(1.5, dtype)], {}),
    ]
    for name, inputs, settings in nodes:
        tolerance = 1e-5 if dtype == np.float32 else 2e-3
        assert_like_ort(*one_node(MS, name, inputs, **settings), tolerance=tolerance)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 40), (2, 2, 3, 20)])
def test_positions_in_time_and_space(layout, interleaved, shape):
    positions = np.random.default_rng(0).integers(0, 9, (3, 2, 3))
    inputs = [normal(*shape), positions, Fixed(normal(9, 8)), Fixed(normal(9, 8, seed=1))]
    settings = {"mrope_section": [4, 1, 3], "mrope_layout": layout, "interleaved": interleaved}
    sizes = {"num_heads": 2, "rotary_embedding_dim": 16, "scale": 0.5}
    assert_like_ort(*one_node(MS, "MRotaryEmbedding", inputs, **settings, **sizes))


@pytest.mark.parametrize("room", [4, 7])
def test_a_cache_that_holds_only_the_window(room):
    """Each runtime goes on from its own cache, since rows that are not in use may differ."""
    caches = dict.fromkeys([run, peer_answers], [np.zeros((1, 2, room, 16), np.float32)] * 2)
    total = 0
    for tokens in (3, 1, 1, 2, 1, 9, 1, 1, 1, 1):
        total += tokens
        qkv, outputs = normal(1, tokens, 128, seed=total), []
        for runtime, cache in caches.items():
            inputs = [
                *(qkv, None, None, *cache, np.int32([total - 1]), np.int32(total)),
                *(Fixed(normal(32, 8)), Fixed(normal(32, 8, seed=1)), None, None, Fixed(normal(4))),
            ]
            settings = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
            heads = {"num_heads": 4, "kv_num_heads": 2}
            node = one_node(MS, "GroupQueryAttention", inputs, outputs=3, **settings, **heads)
            output, *caches[runtime] = runtime(*node)
            outputs.append([output, *(x[:, :, : min(total, 4)] for x in caches[runtime])])
        assert_same(*outputs, atol=1e-5)


def test_sinks_take_the_weight_of_a_row_that_is_hidden():
    bias = np.zeros((1, 1, 40, 40), np.float32)
    bias[..., :3] = -np.inf
    lengths = np.int32([39]), np.int32(40)
    inputs = [normal(1, 40, 64), *[None] * 4, *lengths, None, None, None, bias, Fixed(normal(2))]
    settings = {"num_heads": 2, "kv_num_heads": 1}
    assert_like_ort(*one_node(MS, "GroupQueryAttention", inputs, outputs=3, **settings))
