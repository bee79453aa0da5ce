"""Non-maximum suppression."""

import math

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.arguments import one_size, require_one_of, require_rank, require_shape, scalar
from onnxjit.ops.registry import operator
from onnxjit.ops.selection import true_positions
from onnxjit.tensor import Tensor
from onnxjit.tensor.suppression import suppress


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    require_one_of("center_point_box", center_point_box, (0, 1))
    require_rank(scores, 3, "the scores")
    boxes, scores = T.cast(boxes, T.F32), T.cast(scores, T.F32)
    images, _, count = scores.shape
    columns = T.move_axis(require_shape(boxes, (images, count, 4), "the boxes"), 2, 1)
    first, second = T.narrow(columns, 1, 0, 2), T.narrow(columns, 1, 2, 2)
    if center_point_box:
        corners = [first - second * 0.5, first + second * 0.5]
    else:
        corners = [T.minimum(first, second), T.maximum(first, second)]
    most = dims.clamp(one_size(_or(most_per_class, 0, T.I64), "the most boxes"), 0, count)
    threshold = scalar(_or(iou_threshold, 0, T.F32), "iou_threshold")
    if score_threshold is not None and score_threshold.size != 0:
        scores = T.where(
            scores > scalar(T.cast(score_threshold, T.F32), "score_threshold"), scores, math.nan
        )
    return _listed(suppress(T.concat(corners, 1), scores, threshold, most))


def _or(x: Tensor | None, default: float, dtype: T.DType) -> Tensor:
    return T.constant(default, dtype) if x is None or x.size == 0 else T.cast(x, dtype)


def _listed(kept: Tensor) -> Tensor:
    """The entries of `kept` that are not -1, as rows of image, class and box."""
    found = true_positions(kept >= 0)
    _, classes, most = kept.shape
    rows, boxes = found / most, T.take(T.reshape(kept, [kept.size]), found, 0)
    fields = rows / classes, T.remainder(rows, classes), boxes
    return T.concat([T.unsqueeze(field, 1) for field in fields], 1)
