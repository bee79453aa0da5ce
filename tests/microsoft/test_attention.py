import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node
from harness import run
from models import peer_answers

from onnxjit import errors

ANGLES = normal(32, 8)
TABLES = [Fixed(np.cos(ANGLES)), Fixed(np.sin(ANGLES))]
MASKS = {
    "none": None,
    "ends": np.array([5, 3], np.int32),
    "ends and starts": np.array([5, 4, 2, 0], np.int32),
    "keys": np.array([[1, 1, 1, 1, 0], [0, 1, 1, 0, 1]], np.int32),
    "pairs": (codes(2, 5, 5) % 2).astype(np.int32) | np.eye(5, dtype=np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(mask):
    inputs = [normal(2, 5, 6), Fixed(normal(6, 28) / 2), Fixed(normal(28)), MASKS[mask]]
    assert_like_ort(*one_node(MS, "Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12]))


def test_causal_attention_with_a_past():
    inputs = [normal(2, 3, 6), Fixed(normal(6, 24) / 2), Fixed(normal(24))]
    inputs += [np.array([5, 4], np.int32), normal(2, 2, 2, 2, 4)]
    assert_like_ort(*one_node(MS, "Attention", inputs, outputs=2, num_heads=2, unidirectional=1))


def test_quantized_attention():
    scales = [Fixed(0.02, np.float32), Fixed(abs(normal(24)) / 200)]
    zeros = [Fixed(120, np.uint8), Fixed(np.zeros(24, np.int8))]
    weights = [Fixed(codes(6, 24, dtype=np.int8) // 2), Fixed(normal(24))]
    inputs = [codes(2, 5, 6), *weights, *scales, MASKS["keys"], *zeros]
    assert_like_ort(*one_node(MS, "QAttention", inputs, num_heads=2))


def test_multi_head_attention_with_everything():
    inputs = [*(normal(2, 3, 8, seed=n) for n in range(3)), Fixed(normal(24)), MASKS["keys"]]
    inputs += [normal(1, 2, 3, 5), normal(2, 2, 2, 4), normal(2, 2, 2, 4, seed=1)]
    settings = {"num_heads": 2, "unidirectional": 1, "scale": 0.3}
    assert_like_ort(*one_node(MS, "MultiHeadAttention", inputs, outputs=3, dynamic=3, **settings))


def test_cross_attention_over_cached_heads():
    inputs = [normal(2, 3, 8), normal(2, 2, 7, 4), normal(2, 2, 7, 4, seed=1), Fixed(normal(24))]
    assert_like_ort(*one_node(MS, "MultiHeadAttention", inputs, num_heads=2))


def test_packed_heads():
    packed = normal(2, 3, 2, 3, 4)
    separate = [packed[:, :, :, n].reshape(2, 3, 8) for n in range(3)]
    [expected] = peer_answers(*one_node(MS, "MultiHeadAttention", separate, num_heads=2))
    for inputs in ([packed], [separate[0], packed[:, :, :, 1:]]):
        [actual] = run(*one_node(MS, "MultiHeadAttention", inputs, num_heads=2))
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (normal(2, 3, 32), [4], {}),
        (normal(2, 2, 3, 16), [[0, 5, 2], [31, 1, 1]], {"interleaved": 1}),
        (normal(2, 3, 48), [[0, 1, 2]] * 2, {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(x, positions, attributes):
    assert_like_ort(*one_node(MS, "RotaryEmbedding", [x, positions, *TABLES], **attributes))


def grouped(new, past, totals, *, packed=False, extra=(), **attributes):
    """Four heads of width 16 that share two, with sequences of `totals` tokens after the step."""
    batch = len(totals)
    qkv = [normal(batch, new, width, seed=n) for n, width in enumerate((64, 32, 32))]
    qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
    pasts = [normal(batch, 2, past, 16, seed=n) for n in range(2)]
    lengths = [np.array(totals, np.int32) - 1, np.array(max(totals), np.int32)]
    tables = TABLES if attributes.get("do_rotary") else [None, None]
    inputs = [*qkv, *pasts, *lengths, *tables, *extra]
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    model, feed = one_node(MS, "GroupQueryAttention", inputs, outputs=3, **attributes)
    for value in model.graph.input:
        if value.name in ("x3", "x4"):
            value.type.tensor_type.shape.dim[2].dim_param = "past"
    return model, feed


STEPS = {
    "prompt": (5, 0, [5, 5]),
    "token": (1, 6, [7, 7]),
    "chunk": (3, 4, [7]),
    "ragged token": (1, 6, [7, 4]),
    "roomy cache": (1, 9, [5, 3]),
}


@pytest.mark.parametrize("step", STEPS)
def test_grouped_attention_as_decoders_use_it(step):
    settings = {"do_rotary": 1, "local_window_size": 3, "softcap": 2.0, "scale": 0.4}
    assert_like_ort(*grouped(*STEPS[step], packed=True, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"causal": 0},
        {"smooth_softmax": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "extra": [[[9, 2, 4]]]},
        {"extra": [None, normal(1, 4, 3, 7), Fixed(normal(4))]},
    ],
    ids=["plain", "bidirectional", "smooth", "positions", "bias and sinks"],
)
def test_grouped_attention_options(settings):
    assert_like_ort(*grouped(*STEPS["chunk"], **settings))


def test_a_prompt_padded_on_the_right():
    model = grouped(5, 0, [5, 2], do_rotary=1)
    valid = np.arange(5) < [[5], [2]]
    np.testing.assert_allclose(run(*model)[0][valid], peer_answers(*model)[0][valid], atol=1e-5)


def test_lengths_beyond_the_past_are_refused():
    with pytest.raises(errors.InvalidArgument, match="after 8, but the past has 4"):
        run(*grouped(1, 4, [9]))
