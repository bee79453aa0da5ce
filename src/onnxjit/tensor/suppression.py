"""Greedy suppression of overlapping boxes."""

from dataclasses import dataclass

import numpy as np

from onnxjit.dims import Size
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, node
from onnxjit.tensor.dtypes import I64, Array
from onnxjit.tensor.movement import full


@dataclass(frozen=True)
class Suppress(Primitive):
    """For each image and class, the indices of the boxes that survive, best first, and then -1.

    Sources: boxes [images, 4, n], as both low and then both high coordinates; scores
    [images, classes, n], NaN for a box that takes no part; and a threshold. The best box, or the
    first of equals, survives and removes those whose intersection over union with it is greater.
    """

    def evaluate(self, at: Evaluation, /, boxes: Array, scores: Array, threshold: Array) -> Array:
        kept = np.full(at.shape, -1, I64)
        for image, kind in np.ndindex(*kept.shape[:2]):
            low, high, row = boxes[image, :2], boxes[image, 2:], scores[image, kind]
            areas, alive = np.prod(high - low, 0), np.flatnonzero(~np.isnan(row))
            for rank in range(kept.shape[2]):
                if alive.size == 0:
                    break
                best = kept[image, kind, rank] = alive[row[alive].argmax()]
                near = np.maximum(low[:, alive], low[:, [best]])
                far = np.minimum(high[:, alive], high[:, [best]])
                shared = np.prod(np.maximum(far - near, 0), 0)
                overlap = shared / (areas[alive] + areas[best] - shared)
                alive = alive[~(overlap > threshold) & (alive != best)]
        return kept


def suppress(boxes: Tensor, scores: Tensor, threshold: Tensor, most: Size) -> Tensor:
    """See `Suppress`. Up to `most` boxes of a class survive. The caller checks the shapes."""
    shape = (*scores.shape[:2], most)
    if 0 in (*shape, *scores.shape):
        return full(shape, -1, I64)
    return node(Suppress(), [boxes, scores, threshold], shape, I64)
