"""Fused layers, normalizations and text."""

import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node
from harness import run

from onnxjit import errors

X, SKIP = normal(2, 3, 8), normal(2, 3, 8, seed=1)
SCALE, SHIFT, BIAS = (Fixed(normal(8, seed=seed)) for seed in range(3))
CONV = [normal(2, 3, 6, 6), Fixed(normal(8, 3, 3, 3)), BIAS]
GEMM = [normal(4, 5), Fixed(normal(8, 5)), BIAS]
TEXTS = np.array([["a cat, the dogs", ""], ["naïve x-ray;  two", "?"]], object)
TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("FusedConv", CONV, {"activation": "Clip", "activation_params": [0.0, 2], "pads": [1] * 4}),
        ("FusedConv", CONV, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        ("FusedConv", [*CONV, normal(2, 8, 4, 4)], {"activation": "Relu"}),
        ("FusedGemm", GEMM, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2}),
        ("FusedGemm", GEMM, {"transB": 1, "beta": 0.5, "activation": "Tanh"}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(5, 2, 3, 4), normal(2, 3, 5, 6)], {"transA": 1, "transBatchA": 1}),
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("CDist", [normal(4, 5), Fixed(normal(7, 5))], {"metric": "euclidean"}),
        ("CDist", [normal(n, 5, dtype=np.float64) for n in (4, 7)], {"metric": "sqeuclidean"}),
        ("SkipLayerNormalization", [X, SKIP[:1], SCALE], {"epsilon": 1e-3}),
        ("Tokenizer", [TEXTS], TOKENS | {"tokenexp": "[a-zA-Z0-9_]+"}),
        ("Tokenizer", [TEXTS], TOKENS | {"separators": [" ", "(,|;)"], "mincharnum": 2, "mark": 1}),
        ("Tokenizer", [TEXTS[1]], TOKENS | {"separators": [""]}),
        ("Tokenizer", [TEXTS[:, 1]], TOKENS | {"tokenexp": r"\w+", "mark": 1}),
        ("MurmurHash3", [TEXTS], {"seed": 7}),
        ("MurmurHash3", [codes(2, 3, dtype=np.int64)], {"positive": 0}),
        ("MurmurHash3", [X], {}),
        ("GridSample", [CONV[0], normal(2, 4, 5, 2)], {"mode": "bilinear", "align_corners": 1}),
        ("Trilu", [X, Fixed(1)], {"upper": 0}),
        ("GatherND", [X, np.int32([[1, 2], [0, 1]])], {}),
        ("Inverse", [normal(2, 4, 4) + 5 * np.eye(4, dtype=np.float32)], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_ort(op, inputs, attributes):
    assert_like_ort(*one_node(MS, op, inputs, **attributes))


@pytest.mark.parametrize(
    ("op", "weights"),
    [
        ("SkipLayerNormalization", [SCALE, SHIFT, BIAS]),
        ("SkipSimplifiedLayerNormalization", [SCALE, BIAS]),
    ],
)
def test_the_sum_is_an_output(op, weights):
    assert_like_ort(*one_node(MS, op, [X, SKIP, *weights], outputs=["y", "", "", "sum"], dynamic=2))


def test_a_singular_matrix_leaves_the_others_alone():
    matrices = np.float32([[[1, 2], [2, 4]], [[2, 0], [0, 4]], [[np.nan, 0], [0, 1]]])
    [inverses] = run(*one_node(MS, "Inverse", [matrices]))
    assert np.isnan(inverses[[0, 2], 0, 0]).all()
    np.testing.assert_array_equal(inverses[1], [[0.5, 0], [0, 0.25]])


def test_simplified_layer_normalization_in_the_default_domain():
    assert_like_ort(*one_node("", "SimplifiedLayerNormalization", [X, SCALE], outputs=2, axis=-1))


def embedding(length, *, segments=True, positions=None):
    ids = codes(2, length).astype(np.int32)
    mask = (np.arange(length) < [[length], [2]]).astype(np.int32)
    tables = [Fixed(normal(256, 8)), Fixed(normal(6, 8)), Fixed(normal(2, 8)) if segments else None]
    inputs = [ids, ids % 2 if segments else None, *tables, SCALE, SHIFT, mask, positions]
    return one_node(MS, "EmbedLayerNormalization", inputs, outputs=3, dynamic=2)


def test_embeddings():
    assert_like_ort(*embedding(5))
    assert_like_ort(*embedding(3, segments=False, positions=np.array([[5, 0, 2]], np.int32)))


@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embeddings(has_segments):
    ids, mask = codes(2, 5).astype(np.int32), (np.arange(5) < [[5], [2]]).astype(np.int32)
    shapes = (256, 8), (6, 8), (2, 8) if has_segments else None, (8,), (8,)
    tables = [shape and Fixed(codes(*shape)) for shape in shapes]
    scales = [shape and Fixed((n + 1) / 256, np.float32) for n, shape in enumerate(shapes)]
    zeros = [shape and Fixed(120 + n, np.uint8) for n, shape in enumerate(shapes)]
    inputs = [ids, ids % 2 if has_segments else None, *tables, mask, *scales, *zeros]
    assert_like_ort(*one_node(MS, "QEmbedLayerNormalization", inputs, outputs=2, dynamic=2))


def test_a_sequence_longer_than_the_positions():
    with pytest.raises(errors.InvalidArgument, match="7 is longer than the 6 positions"):
        run(*embedding(7))
