"""What flows along a graph's edges besides tensors, and graphs as attributes.

A sequence whose length is known while tracing is a `TensorList`, and an optional that is known
to be present or absent is its value or None. Neither costs anything at run time. All other
sequences and optionals, and maps, are `Boxed`: Python objects on which host steps work.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.dims import Shape
from onnxjit.runtime.host import boxes
from onnxjit.runtime.variant import Outline
from onnxjit.tensor import DType, Tensor

type Value = Tensor | TensorList | Boxed | None


@dataclass(frozen=True)
class TensorList:
    items: tuple[Tensor, ...]
    dtype: DType


@dataclass(frozen=True)
class Content:
    """What tracing knows of the object in a box, unless that is None."""

    kind: str
    """"tensor" (an array), "seq" (a `Sequence` of arrays), "map" (a dict) or "seq_of_maps"."""
    dtype: DType
    """Of the arrays' elements, or of the dicts' values."""
    outlines: frozenset[Outline] = frozenset()
    """The shapes that the arrays may have, one for each rank."""

    def __or__(self, other: Content) -> Content:
        """What is known of a box that holds either."""
        T.require(
            int((self.kind, self.dtype) == (other.kind, other.dtype)),
            f"expected a {self.kind} of {self.dtype}, got a {other.kind} of {other.dtype}",
            error=errors.InvalidGraph,
        )
        return Content(self.kind, self.dtype, outlines([*self.outlines, *other.outlines]))


@dataclass(frozen=True)
class Boxed:
    box: Tensor
    """An OBJECT scalar. Host functions read it with `.item()`, and make one with `box`."""
    content: Content


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it with its inputs traces it, and gives its outputs."""

    trace: Callable[[Sequence[Value], Sequence[Value]], list[Value]]
    captured: tuple[Value, ...]
    """The values of enclosing graphs that it reads."""
    input_ranks: tuple[int, ...]
    """As declared, or 0."""
    passed_on: tuple[int | None, ...]
    """For each output, the position of the input that it merely repeats, or None."""

    @property
    def output_count(self) -> int:
        return len(self.passed_on)

    def __call__(self, *inputs: Value, captured: Sequence[Value] | None = None) -> list[Value]:
        """Inside a nested block, `captured` gives that block's stand-ins for the outer values."""
        return self.trace(inputs, self.captured if captured is None else captured)


def boxed_call(
    function: Callable[..., Any], sources: Sequence[Tensor], content: Content, **keywords: Any
) -> Boxed:
    """A host step whose function returns one box."""
    [box] = T.host_call(function, sources, [((), T.OBJECT)], **keywords)
    return Boxed(box, content)


def tensors_in(value: Value) -> tuple[Tensor, ...]:
    match value:
        case Boxed():
            return (value.box,)
        case TensorList():
            return value.items
    return () if value is None else (value,)


def content_of(value: Tensor | TensorList | Boxed) -> Content:
    match value:
        case Boxed():
            return value.content
        case TensorList():
            return Content("seq", value.dtype, outlines(item.shape for item in value.items))
    return Content("tensor", value.dtype, outlines([value.shape]))


def box_of(value: Value) -> Tensor:
    """A box that holds the value."""
    function: Callable[..., Any]
    sources: tuple[Tensor, ...]
    match value:
        case Boxed():
            return value.box
        case None:
            function, sources = boxes.empty_box, ()
        case TensorList():
            function, sources = boxes.box_list, value.items
        case _:
            function, sources = boxes.box, (value,)
    return T.host_call(function, sources, [((), T.OBJECT)])[0]


def unboxed_call(
    function: Callable[..., Any], sources: Sequence[Tensor], content: Content, **keywords: Any
) -> Tensor:
    """A host step whose function returns one of the arrays that `content` describes."""
    T.require(int(bool(content.outlines)), "the sequence is empty", error=errors.InvalidArgument)
    T.require(
        int(len(content.outlines) == 1),
        f"the result's rank must be known, but may be any of {sorted(map(len, content.outlines))}",
        error=errors.NotImplemented,
    )
    [outline] = content.outlines
    return T.host_call(function, sources, [(outline, content.dtype)], **keywords)[0]


def outlines(shapes: Iterable[Shape | Outline]) -> frozenset[Outline]:
    """For each rank among `shapes`, the static sizes on which they agree."""
    by_rank: dict[int, Outline] = {}
    for shape in shapes:
        sizes = zip(shape, by_rank.get(len(shape), shape), strict=True)
        by_rank[len(shape)] = tuple(a if isinstance(a, int) and a == b else None for a, b in sizes)
    return frozenset(by_rank.values())
