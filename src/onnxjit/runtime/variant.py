"""What a compiled program takes for granted about its feeds, beyond the model's signature."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit.runtime.signature import Signature

type Feed = Mapping[str, Any]
"""Checked inputs: arrays (perhaps on a GPU), lists of arrays and dicts; no absent optional."""
type Outline = tuple[int | None, ...]
"""A shape in which None stands for any size."""


class NeedsFeed(Exception):
    """The model cannot be traced before its inputs are known."""


@dataclass(frozen=True, eq=False)
class Variant:
    given: frozenset[str]
    """The inputs that are fed: overridden initializers are among them, absent optionals not."""
    speculate: bool = True
    shapes: Mapping[str, Outline] = field(default_factory=dict)
    """Pinned ranks and sizes, which take the place of the declared ones."""
    values: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Pinned values, which become constants."""
    element_ranks: Mapping[str, frozenset[int]] = field(default_factory=dict)
    """For each sequence, the ranks that its tensors may have."""
    plural: frozenset[tuple[str, int]] = frozenset()
    """Inputs and axes whose size is pinned only so far that it is more than 1."""

    def fits(self, feed: Feed) -> bool:
        return (
            feed.keys() == self.given
            and all(_has_outline(feed[name], shape) for name, shape in self.shapes.items())
            and all(feed[name].shape[axis] > 1 for name, axis in self.plural)
            and all(_is_same(np.asarray(feed[name]), value) for name, value in self.values.items())
            and all(_ranks(feed[name]) <= ranks for name, ranks in self.element_ranks.items())
        )


def first_variant(signature: Signature, feed: Feed | None, *, speculate: bool = True) -> Variant:
    """The least that must be pinned for `feed`. Without one, the declared ranks are taken."""
    given = frozenset(arg.name for arg in signature.inputs) if feed is None else frozenset(feed)
    shapes: dict[str, Outline] = {}
    element_ranks: dict[str, frozenset[int]] = {}
    for name in given:
        arg = signature.feedable[name]
        declared = arg.declared_shape
        if feed is None and declared is None and arg.kind in ("tensor", "seq"):
            raise NeedsFeed
        if arg.kind == "seq":
            fed = frozenset() if feed is None else _ranks(feed[name])
            element_ranks[name] = fed or frozenset([] if declared is None else [len(declared)])
        elif arg.kind == "tensor" and not declared:
            # Declared scalars come here too: callers often feed them as vectors of one.
            shapes[name] = () if feed is None else (None,) * feed[name].ndim
    return Variant(given, speculate, shapes, {}, element_ranks)


def _has_outline(array: NDArray[Any], outline: Outline) -> bool:
    sizes = zip(array.shape, outline, strict=True)
    return array.ndim == len(outline) and all(pinned in (None, size) for size, pinned in sizes)


def _is_same(array: NDArray[Any], pinned: NDArray[Any]) -> bool:
    if pinned.dtype == object:
        return bool(array.tolist() == pinned.tolist()) and array.shape == pinned.shape
    return array.shape == pinned.shape and array.tobytes() == pinned.tobytes()


def _ranks(arrays: list[NDArray[Any]]) -> frozenset[int]:
    return frozenset(array.ndim for array in arrays)
