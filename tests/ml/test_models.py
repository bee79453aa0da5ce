"""Linear models and support vector machines."""

import numpy as np
import pytest
from extensions import ML, assert_like_ort, normal, one_node
from harness import run

from onnxjit import errors


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("scores", "classes"), [(1, 2), (4, 4)])
def test_linear_classifier(transform, scores, classes):
    weights = {"coefficients": floats(scores, 5), "intercepts": floats(scores)}
    more = {"classlabels_strings": list("wxyz")[:classes], "post_transform": transform}
    assert_like_ort(*one_node(ML, "LinearClassifier", [normal(9, 5)], outputs=2, **weights, **more))


@pytest.mark.parametrize("rows", [0, 7])
def test_linear_regressor(rows):
    weights = {"coefficients": floats(3, 5), "intercepts": floats(3), "targets": 3}
    assert_like_ort(*one_node(ML, "LinearRegressor", [normal(rows, 5)], **weights))


def test_probit():
    x = np.linspace(0.02, 0.98, 8, dtype=np.float32)[:, None]
    model = one_node(ML, "LinearRegressor", [x], coefficients=[1.0], post_transform="PROBIT")
    assert_like_ort(*model, tolerance=1e-4)


def test_too_few_features_are_refused():
    model = one_node(ML, "LinearRegressor", [normal(2, 4)], coefficients=floats(5), dynamic=2)
    with pytest.raises(errors.Error, match=r"LinearRegressor.*\[2, 4\] by \[5, 1\]"):
        run(*model)


def machine(kernel, vectors, degree=3.0):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, degree],
        "support_vectors": floats(vectors, 5, seed=1),
    }


@pytest.mark.parametrize(
    ("kernel", "degree"), [("LINEAR", 0), ("POLY", 3), ("POLY", 4), ("RBF", 0), ("SIGMOID", 0)]
)
def test_svm_regressor(kernel, degree):
    weights = {"coefficients": floats(11), "rho": [0.3], "n_supports": 11}
    model = one_node(ML, "SVMRegressor", [normal(9, 5)], **machine(kernel, 11, degree), **weights)
    assert_like_ort(*model)


def test_one_class_without_support_vectors():
    weights = {"coefficients": floats(5), "rho": [0.3], "kernel_params": [0.0] * 3}
    assert_like_ort(*one_node(ML, "SVMRegressor", [normal(9, 5)], one_class=1, **weights))


def test_narrow_gaussians_far_from_the_centre():
    vectors = normal(11, 5) * 1000
    weights = {"coefficients": floats(11), "rho": [0.0], "n_supports": 11}
    kernel = machine("RBF", 11) | {"support_vectors": vectors.ravel().tolist()}
    x = vectors + normal(11, 5, seed=2)
    assert_like_ort(*one_node(ML, "SVMRegressor", [x], **kernel, **weights))


@pytest.mark.parametrize("classes", [2, 4, 13])
@pytest.mark.parametrize("calibrated", [False, True])
def test_svm_classifier(classes, calibrated):
    counts, pairs = [1 + n % 3 for n in range(classes)], classes * (classes - 1) // 2
    attributes = machine("RBF", sum(counts)) | {
        "vectors_per_class": counts,
        "coefficients": floats(classes - 1, sum(counts)),
        "rho": [value / 9 for value in floats(pairs)],
        "classlabels_ints": list(range(3, 3 + classes)),
    }
    if calibrated:
        attributes |= {"prob_a": floats(pairs, seed=3), "prob_b": floats(pairs, seed=4)}
    assert_like_ort(*one_node(ML, "SVMClassifier", [normal(20, 5)], outputs=2, **attributes))


def test_svm_classifier_without_support_vectors():
    weights = {"coefficients": floats(3, 5), "rho": [0.3], "kernel_params": [0.0] * 3}
    more = {"classlabels_strings": list("abc"), "post_transform": "SOFTMAX"}
    assert_like_ort(*one_node(ML, "SVMClassifier", [normal(9, 5)], outputs=2, **weights, **more))
