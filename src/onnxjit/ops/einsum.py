"""Einstein summation, as a series of matrix products between views."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import require_attribute
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Sequence[str]
    """A letter for each axis, or under an ellipsis its distance from the ellipsis's end."""

    def grouped(self, *groups: Sequence[str], sizes: Mapping[str, Size]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = [dims.product(sizes[label] for label in group) for group in groups]
        return T.reshape(T.permute(self.tensor, order), shape)

    def summed(self, kept: Collection[str]) -> _Factor:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = T.reduce("add", self.tensor, axes, keepdims=False)
        return _Factor(total, [label for label in self.labels if label in kept])


@operator("Einsum", since=12)
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    terms, result = _parse(equation, [x.rank for x in inputs])
    sizes: dict[str, Size] = {}
    for x, labels in zip(inputs, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            [sizes[label]] = T.broadcast_shapes((sizes.get(label, 1),), (size,))
    factors = [_diagonal(x, labels, sizes) for x, labels in zip(inputs, terms, strict=True)]

    def needed_beyond(pair: Sequence[int]) -> set[str]:
        return set(result).union(*(f.labels for i, f in enumerate(factors) if i not in pair))

    def product_size(pair: Sequence[int]) -> int:
        labels = {label for i in pair for label in factors[i].labels} & needed_beyond(pair)
        return dims.typical(dims.product(sizes[label] for label in labels))

    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=product_size)
        kept, right = needed_beyond(pair), factors.pop(pair[1])
        factors[pair[0]] = _contract(factors[pair[0]], right, kept, sizes)
    last = factors[0].summed(result)
    return last.grouped(*([label] for label in result), sizes=sizes)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input and of the result."""
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    well_formed = all(_TERM.fullmatch(text) for text in (*texts, right))
    require_attribute(well_formed, f"{equation!r} is not an equation")
    require_attribute(len(texts) == len(ranks), f"{equation!r} does not have {len(ranks)} inputs")
    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    terms = list(map(_labels, texts, hidden, strict=True))
    require_attribute(list(map(len, terms)) == ranks, f"{equation!r} does not fit ranks {ranks}")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = _labels(right, max(hidden))
    valid = len(set(result)) == len(result) and set(result) <= set().union(*terms)
    require_attribute(valid, f"the result of {equation!r} has a repeated or unknown label")
    return terms, result


def _labels(text: str, hidden: int) -> list[str]:
    head, ellipsis, tail = text.partition("...")
    return [*head, *map(str, range(hidden if ellipsis else 0, 0, -1)), *tail]


def _diagonal(x: Tensor, labels: Sequence[str], sizes: Mapping[str, Size]) -> _Factor:
    """`x` at the full size of each label, with one axis for a label that repeats."""
    distinct = list(dict.fromkeys(labels))
    view = T.remap(
        T.expand(x, [sizes[label] for label in labels]),
        [sizes[label] for label in distinct],
        lambda index: [index[distinct.index(label)] for label in labels],
    )
    return _Factor(view, distinct)


def _contract(left: _Factor, right: _Factor, kept: set[str], sizes: Mapping[str, Size]) -> _Factor:
    if left.tensor.is_fixed and not right.tensor.is_fixed:
        left, right = right, left  # only weights on the right are packed ahead of time
    left, right = left.summed(kept | {*right.labels}), right.summed(kept | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [[label] for label in shared if label in kept]
    depth = [label for label in shared if label not in kept]
    rows, columns = ([x for x in side.labels if x not in shared] for side in (left, right))
    a = left.grouped(*batch, rows, depth, sizes=sizes)
    b = right.grouped(*batch, depth, columns, sizes=sizes)
    labels = [*itertools.chain(*batch), *rows, *columns]
    product = T.matmul(a, b) if depth else a * b
    return _Factor(T.reshape(product, [sizes[label] for label in labels]), labels)
