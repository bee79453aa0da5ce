"""Linear models."""

from collections.abc import Sequence

from onnxjit import tensor as T
from onnxjit.ops.ml.scores import (
    as_rows,
    best_label,
    class_labels,
    matrix,
    require_valid,
    transform,
    two_classes,
)
from onnxjit.ops.registry import ML, operator
from onnxjit.tensor import Tensor


def linear_scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], targets: int
) -> Tensor:
    weights = T.constant(matrix(coefficients, targets, "coefficients").T)
    scores = T.matmul(T.cast(as_rows(x), T.F32), weights)
    require_valid(len(intercepts) in (0, 1, targets), f"expected {targets} intercepts")
    return scores + T.constant(intercepts, T.F32) if intercepts else scores


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transform(linear_scores(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,  # says only how the model was trained
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    x = as_rows(x)
    targets = len(intercepts) or (1 if x.shape[1] == len(coefficients) else len(labels))
    scores = linear_scores(x, coefficients, intercepts, targets)
    if targets == 1 and len(labels) == 2:
        label = best_label(scores, labels, threshold=0)
        return label, two_classes(scores, post_transform, is_probability=True)
    require_valid(targets == len(labels), f"{targets} scores do not fit {len(labels)} classes")
    return best_label(scores, labels), transform(scores, post_transform)
