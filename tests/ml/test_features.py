"""Preprocessing, categories and maps."""

import numpy as np
import pytest
from extensions import ML, Fixed, assert_like_ort, normal, one_node
from harness import run
from onnx import TensorProto, helper

from onnxjit import errors

WORDS = np.array([["b", "zebra", "a"], ["", "c", "b"]], object)
NUMBERS = np.array([[3, -1, 0], [7, 3, 2**40]])
GAPS = np.array([[1, np.nan, 0], [np.nan, -2, np.nan]], np.float32)
SCALES = {"offset": [1.0, -2.0, 0.5], "scale": [0.3, 2.0, -1.0]}
CATEGORIES = {"cats_strings": ["a", "b", "c"], "cats_int64s": [7, 0, 3]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Scaler", [normal(4, 3)], SCALES),
        ("Scaler", [normal(4, 3, dtype=np.float64)], SCALES),
        ("Scaler", [NUMBERS], {"offset": [1.0], "scale": [0.5]}),
        ("Normalizer", [np.array([[-3, 1], [-1, -2], [0, 0]], np.float32)], {}),
        ("Normalizer", [np.array([[-3, 1], [0, 0]])], {"norm": "L1"}),
        ("Normalizer", [normal(5)], {"norm": "L2"}),
        ("Imputer", [GAPS], {"imputed_value_floats": [4.0, 5, 6], "replaced_value_float": np.nan}),
        ("Imputer", [NUMBERS], {"imputed_value_int64s": [9], "replaced_value_int64": 3}),
        ("Binarizer", [normal(4, 3)], {"threshold": 0.2}),
        ("ArrayFeatureExtractor", [normal(4), [[1, 2], [0, 3]]], {}),
        ("ArrayFeatureExtractor", [WORDS, Fixed([2])], {}),
        ("FeatureVectorizer", [normal(2, 3), normal(2, 1, 2)], {"inputdimensions": [2, 3]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", "c"]}),
        ("OneHotEncoder", [normal(4, 2) * 2], {"cats_int64s": [-1, 0, 2]}),
        ("CategoryMapper", [WORDS], CATEGORIES),
        ("CategoryMapper", [NUMBERS], CATEGORIES | {"default_string": "?"}),
        ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "default_int64": 9}),
        ("LabelEncoder", [NUMBERS], {"classes_strings": ["a", "b"]}),
        ("ZipMap", [normal(2, 3)], {"classlabels_strings": ["x", "y", "z"]}),
        ("ZipMap", [normal(3)], {"classlabels_int64s": [5, 1, 2]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_ort(op, inputs, attributes):
    assert_like_ort(*one_node(ML, op, inputs, **attributes))


@pytest.mark.parametrize("count", [5, 301])
@pytest.mark.parametrize("kind", ["int64s", "floats", "strings"])
def test_label_encoder_with_short_and_long_tables(kind, count):
    convert = {
        "int64s": lambda numbers: numbers,
        "floats": lambda numbers: np.where(numbers == 0, np.nan, numbers).astype(np.float32),
        "strings": lambda numbers: numbers.astype(str).astype(object),
    }[kind]
    keys = convert(np.random.default_rng(0).permutation(count) * 2)
    table = {f"keys_{kind}": keys.tolist(), "values_floats": normal(count).tolist()}
    x = convert(np.arange(-2, 2 * count + 2))
    assert_like_ort(*one_node(ML, "LabelEncoder", [x], version=4, default_float=7.0, **table))


def test_the_last_of_repeated_keys_wins():
    table = {"keys_int64s": [1, 2, 1], "values_int64s": [3, 4, 5]}
    assert run(*one_node(ML, "LabelEncoder", [[1, 2, 0]], version=4, **table))[0].tolist() == [
        5,
        4,
        -1,
    ]


def test_unknown_categories_can_be_an_error():
    assert_like_ort(*one_node(ML, "OneHotEncoder", [[1, 2]], cats_int64s=[1, 2], zeros=0))
    with pytest.raises(errors.InvalidArgument, match="unknown category"):
        run(*one_node(ML, "OneHotEncoder", [[1, 3]], cats_int64s=[1, 2], zeros=0))


def on_map(op, mapping, key_type, value_type, **attributes):
    model, _ = one_node(ML, op, [0], **attributes)
    values = helper.make_tensor_type_proto(value_type, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key_type, values))
    return model, {"x0": mapping}


def test_dict_vectorizer():
    types = TensorProto.STRING, TensorProto.FLOAT
    mapping = {"a": 1.5, "c": -2.0, "other": 9.0}
    assert_like_ort(*on_map("DictVectorizer", mapping, *types, string_vocabulary=list("cba")))


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, form):
    types = TensorProto.INT64, TensorProto.FLOAT
    settings = {"cast_to": cast_to, "map_form": form, "max_map": 5}
    assert_like_ort(*on_map("CastMap", {3: 2.5, 1: -1.75}, *types, **settings))
