"""What classifiers and regressors share: their input, their labels and their post-transforms."""

import math
from collections.abc import Sequence

import numpy as np

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_one_of, require_rank
from onnxjit.ops.reductions import arg_max
from onnxjit.tensor import Array, Tensor

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def require_valid(holds: bool, problem: str) -> None:
    T.require(int(holds), problem, error=errors.InvalidGraph)


def as_rows(x: Tensor) -> Tensor:
    """[rows, features]; a vector is one row."""
    x = T.unsqueeze(x, 0) if x.rank == 1 else x
    require_rank(x, 2, "the input")
    return x


def matrix(values: Sequence[float], rows: int, what: str) -> Array:
    valid = rows > 0 and len(values) > 0 and len(values) % rows == 0
    require_valid(valid, f"{len(values)} {what} do not make {rows} rows")
    return np.array(values, T.F32).reshape(rows, -1)


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    require_valid(bool(integers) != bool(strings), "give either integer or string class labels")
    return np.array(strings, T.OBJECT) if strings else np.array(integers, T.I64)


def best_label(scores: Tensor, labels: Array, *, threshold: float | None = None) -> Tensor:
    """The label of each row's first greatest score; or the second if one exceeds `threshold`."""
    if threshold is None:
        best = arg_max(scores, axis=1, keepdims=0)
    else:
        best = T.cast(T.squeeze(scores, 1) > threshold, T.I64)
    are_positions = labels.dtype == T.I64 and np.array_equal(labels, np.arange(len(labels)))
    return best if are_positions else T.take(T.constant(labels), best, 0)


def transform(scores: Tensor, name: str) -> Tensor:
    require_one_of("post_transform", name, TRANSFORMS)
    match name:
        case "SOFTMAX":
            return T.softmax(scores, 1)
        case "LOGISTIC":
            return T.sigmoid(scores)
        case "SOFTMAX_ZERO":
            return T.softmax(T.where(abs(scores) <= 1e-7, -math.inf, scores), 1)
        case "PROBIT":
            return math.sqrt(2) * _inverse_erf(2 * scores - 1)
    return scores


def two_classes(score: Tensor, name: str, *, is_probability: bool) -> Tensor:
    """Scores [rows, 2] from that of the second class. No softmax applies to a single score."""
    require_one_of("post_transform", name, TRANSFORMS)
    is_first = T.constant([True, False])
    both = T.where(is_first, 1 - score if is_probability and name != "LOGISTIC" else -score, score)
    return both if name.startswith("SOFTMAX") else transform(both, name)


def _inverse_erf(x: Tensor) -> Tensor:
    """Winitzki's approximation, good to 2e-3, which is what other runtimes mean by PROBIT."""
    a = 0.147
    logarithm = T.log((1 - x) * (1 + x))
    half = 2 / (math.pi * a) + 0.5 * logarithm
    magnitude = T.sqrt(T.sqrt(half * half - logarithm * (1 / a)) - half)
    return T.where(x < 0, -magnitude, magnitude)
