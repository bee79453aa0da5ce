"""Support vector machines, as libsvm defines them."""

from collections.abc import Sequence

import numpy as np

from onnxjit import limits
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_one_of
from onnxjit.ops.ml.linear import linear_scores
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
from onnxjit.tensor import Array, Tensor

_MOST_DENSE_PAIRS = 64
_MOST_CANCELLED = 100
"""An exponent whose terms exceed this would lose more than 1e-5 to float32 rounding."""


@operator("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    rho: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    if n_supports > 0:
        vectors = matrix(support_vectors, n_supports, "elements of support vectors")
        x = _similarities(x, vectors, kernel_type, kernel_params)
    scores = linear_scores(x, coefficients, rho[:1], 1)
    if one_class:
        return T.where(scores > 0, T.constant(1, T.F32), -1)
    return transform(scores, post_transform)


@operator("SVMClassifier", domain=ML)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    rho: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Without `prob_a` and `prob_b`, the scores are those of the duels between pairs of classes."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    if sum(vectors_per_class) == 0:
        scores = linear_scores(x, coefficients, rho[:1], classes)
        return best_label(scores, labels), transform(scores, post_transform)

    valid = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    require_valid(valid, f"vectors_per_class must give a count for each of {classes} classes")
    pairs = classes * (classes - 1) // 2
    require_valid(len(rho) == pairs, f"rho must have {pairs} elements, not {len(rho)}")
    vectors = matrix(support_vectors, sum(vectors_per_class), "elements of support vectors")
    weights = matrix(coefficients, classes - 1, "coefficients")
    require_valid(weights.shape[1] == len(vectors), "the coefficients do not fit the vectors")
    similarities = _similarities(x, vectors, kernel_type, kernel_params)
    duels = _duels(similarities, weights, vectors_per_class) + T.constant(rho, T.F32)
    label = best_label(_votes(duels, classes), labels)
    if prob_a or prob_b:
        valid = len(prob_a) == len(prob_b) == pairs
        require_valid(valid, f"prob_a and prob_b must have {pairs} elements")
        odds = duels * T.constant(prob_a, T.F32) + T.constant(prob_b, T.F32)
        chances = T.clip(T.sigmoid(-odds), 1e-7, 1 - 1e-7)
        return label, transform(_coupled_probabilities(chances, classes), post_transform)
    if classes == 2:
        return label, two_classes(duels, post_transform, is_probability=post_transform != "NONE")
    return label, transform(duels, post_transform)


def _similarities(x: Tensor, vectors: Array, kernel: str, parameters: Sequence[float]) -> Tensor:
    """The kernel function of each row and each support vector."""
    require_one_of("kernel_type", kernel, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    require_valid(len(parameters) in (0, 3), "kernel_params must be gamma, coef0 and the degree")
    gamma, offset, degree = parameters or (0, 0, 0)
    x = T.cast(as_rows(x), T.F32)
    if kernel == "RBF":
        return _gaussians(x, vectors, gamma)
    products = T.matmul(x, T.constant(vectors.T))
    if kernel == "LINEAR":
        return products
    scaled = products * gamma + offset
    if kernel == "SIGMOID":
        return T.tanh(scaled)
    if degree in (2, 3):
        return scaled * scaled if degree == 2 else scaled * scaled * scaled
    return T.power(scaled, degree)


def _gaussians(x: Tensor, vectors: Array, gamma: float) -> Tensor:
    """|x - v|² is |x|² - 2xv + |v|², which cancels least around the vectors' own centre."""
    T.require_equal(x.shape[1], vectors.shape[1], "the widths of the input and of the vectors")
    center = vectors.mean(0)
    spread = vectors.astype(T.F64) - center
    squares = gamma * np.square(spread).sum(1)
    dtype = T.F64 if squares.max() > _MOST_CANCELLED else T.F32
    x = T.cast(x, dtype) - T.constant(center, dtype)
    products = T.matmul(x, T.constant(2 * gamma * spread.T, dtype))
    exponents = products - T.constant(squares, dtype) - T.reduce("add", x * x, [1]) * gamma
    return T.exp(T.cast(exponents, T.F32))


def _duels(similarities: Tensor, weights: Array, counts: Sequence[int]) -> Tensor:
    """For each pair of classes, the weighted sum over the support vectors of both.

    Row `r` of `weights` is for a vector's duel with the `r`th of the other classes.
    """
    classes = len(counts)
    first, second = np.triu_indices(classes, 1)
    if len(first) <= _MOST_DENSE_PAIRS:
        owners = np.repeat(np.arange(classes), counts)[:, None]
        dense = weights[second - 1].T * (owners == first) + weights[first].T * (owners == second)
        return T.matmul(similarities, T.constant(dense))
    shares = [
        T.matmul(
            T.narrow(similarities, 1, end - count, count),
            T.constant(weights[:, end - count : end].T),
        )
        for count, end in zip(counts, np.cumsum(counts).tolist(), strict=True)
    ]
    joined = T.concat(shares, 1)
    places = first * (classes - 1) + second - 1, second * (classes - 1) + first
    return T.take(joined, T.constant(places[0]), 1) + T.take(joined, T.constant(places[1]), 1)


def _votes(duels: Tensor, classes: int) -> Tensor:
    """How many duels each class wins. A positive score is a win for the first of the pair."""
    T.require_within(limits.COMPUTED_BYTES, classes**3 * T.F32.itemsize)
    first, second = (np.eye(classes, dtype=T.F32)[side] for side in np.triu_indices(classes, 1))
    swings = T.matmul(T.cast(duels > 0, T.F32), T.constant(first - second))
    return swings + T.constant(second.sum(0))


def _coupled_probabilities(chances: Tensor, classes: int) -> Tensor:
    """Probabilities of classes from those of duels: the second method of Wu, Lin and Weng.

    It minimises pᵀQp one coordinate at a time. libsvm stops early, and so must this to agree.
    """
    pair = np.zeros((classes, classes), np.int64)
    pair[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    of_first = T.take(chances, T.constant(pair + pair.T), 1)
    diagonal = T.constant(np.eye(classes, dtype=bool))
    is_first = T.constant(np.triu(np.ones(pair.shape, bool)))
    loses = T.where(diagonal, 0, T.where(is_first, 1 - of_first, of_first))
    own = T.reduce("add", loses * loses, [2])
    q = T.where(diagonal, own, -of_first * (1 - of_first))

    def gradient(q: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
        """Qp less pᵀQp, and whether each row is still far from its solution."""
        pulls = T.reduce("add", q * T.unsqueeze(p, 1), [2], keepdims=False)
        excess = pulls - T.reduce("add", p * pulls, [1])
        return excess, T.reduce("max", abs(excess), [1]) >= 0.005 / classes

    def adjust(at: Tensor, states: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
        [p], (q, own, unsettled) = states, arguments
        step = T.where(T.equal(T.arange(classes), at), -gradient(q, p)[0] / own, 0)
        adjusted = (p + step) / (1 + T.reduce("add", step, [1]))
        return [T.always(), T.where(unsettled, adjusted, p)]

    def sweep(_: Tensor, states: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
        unsettled = gradient(arguments[0], states[0])[1]
        go_on = T.reduce("max", unsettled, [0])
        return [go_on, *T.loop(T.constant(classes), go_on, states, [*arguments, unsettled], adjust)]

    even = T.full((chances.shape[0], classes), 1 / classes, T.F32)
    return T.loop(T.constant(max(100, classes)), T.always(), [even], [q, T.squeeze(own, 2)], sweep)[
        0
    ]
