"""Mixtures of experts."""

import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node
from harness import run

from onnxjit import errors

EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def layer_shapes(settings):
    outputs = INNER * (1 + (settings.get("activation_type") == "swiglu"))
    return (EXPERTS, outputs, WIDTH), (EXPERTS, WIDTH, INNER)


def mixture(tokens=(2, 7), wrap=Fixed, dtype=np.float32, **settings):
    inputs = [normal(*tokens, WIDTH), normal(np.prod(tokens), EXPERTS)]
    inputs = [x.astype(dtype) for x in inputs]
    for shape in layer_shapes(settings):
        inputs += wrap(normal(*shape, dtype=dtype) / 8), wrap(normal(*shape[:2], dtype=dtype))
    return one_node(MS, "MoE", inputs, **{"k": 2} | settings)


def quantized(bits=4, block=16, has_zero_points=False, shares=None, **settings):
    inputs, zero_points = [normal(9, WIDTH), normal(9, EXPERTS)], []
    for *outer, depth in layer_shapes(settings):
        blocks = (*outer, depth // block) if block else outer
        scales = abs(normal(*blocks)) / 2 ** (bits + 2)
        inputs += Fixed(codes(*outer, depth * bits // 8)), Fixed(scales), Fixed(normal(*outer))
        packed = codes(*blocks[:-1], -(-blocks[-1] * bits // 8))
        zero_points.append(Fixed(packed) if has_zero_points else None)
    inputs += None, None, None, *zero_points, None, shares
    sizes = {"k": 3, "expert_weight_bits": bits} | ({"block_size": block} if block else {})
    return one_node(MS, "QMoE", inputs, **sizes | settings)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity"])
@pytest.mark.parametrize("normalize", [0, 1])
def test_activations(activation, normalize):
    assert_like_ort(*mixture(activation_type=activation, normalize_routing_weights=normalize))


@pytest.mark.parametrize(("tokens", "k"), [((1,), 1), ((1, 1), 5), ((300,), 2)])
def test_swiglu(tokens, k):
    settings = {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.5}
    assert_like_ort(*mixture(tokens, k=k, **SWIGLU, **settings))


def test_gates_may_come_before_the_values():
    model, feed = mixture(wrap=np.asarray, **SWIGLU)
    moved = {x: np.concatenate([feed[x][:, ::2], feed[x][:, 1::2]], 1) for x in ("x2", "x3")}
    twin, _ = mixture(wrap=np.asarray, **SWIGLU | {"swiglu_fusion": 2})
    assert_like_ort(model, feed)
    np.testing.assert_allclose(run(twin, feed | moved), run(model, feed), atol=1e-5)


def test_float16():
    assert_like_ort(*mixture(dtype=np.float16, **SWIGLU), tolerance=5e-3)


def test_no_tokens():
    assert run(*mixture((0,)))[0].shape == (0, WIDTH)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(2, 16), (4, 16), (4, 32), (4, 0), (8, 0)])
def test_quantized(bits, block, has_zero_points):
    assert_like_ort(*quantized(bits, block, has_zero_points, **SWIGLU), tolerance=1e-4)


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("shares", [None, abs(normal(9, EXPERTS, seed=1))])
def test_shares(normalize, shares):
    assert_like_ort(*quantized(shares=shares, normalize_routing_weights=normalize))


def test_the_lowest_accuracy_level_stays_close():
    [got], [exact] = (run(*quantized(block=32, accuracy_level=level)) for level in (4, 0))
    assert np.linalg.norm(got - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"k": 6}, errors.InvalidArgument, "cannot select 6 of 5"),
        ({"quant_type": "fp4"}, errors.NotImplemented, "quant_type 'fp4'"),
        ({"use_sparse_mixer": 1}, errors.NotImplemented, "use_sparse_mixer"),
        ({"activation_type": "swiglu"}, errors.InvalidGraph, "swiglu_fusion"),
        ({"experts": 3}, errors.InvalidGraph, "experts"),
    ],
)
def test_errors_name_their_cause(settings, error, message):
    with pytest.raises(error, match=message):
        run(*quantized(**settings))
