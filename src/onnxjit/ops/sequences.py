"""Sequences and optionals. Only what tracing cannot settle becomes a host step."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import dtype_of, one_size, scalar
from onnxjit.ops.blocks import as_tensor, run_loop
from onnxjit.ops.registry import operator
from onnxjit.ops.values import (
    Boxed,
    Content,
    Subgraph,
    TensorList,
    Value,
    box_of,
    boxed_call,
    content_of,
    outlines,
    unboxed_call,
)
from onnxjit.runtime.host import boxes, sequences
from onnxjit.tensor import Tensor
from onnxjit.tensor.scope import current_scope, nested_scope

type AnySequence = TensorList | Boxed

_LONGEST_LIST = 512
"""A longer sequence stays boxed, since each tensor of a `TensorList` is code of its own."""


@operator("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> TensorList:
    return TensorList((), dtype_of(dtype))


@operator("SequenceConstruct", since=11)
def sequence_construct(*items: Tensor) -> TensorList:
    for item in items:
        _require_dtype(item, items[0].dtype)
    return TensorList(items, items[0].dtype)


@operator("SequenceLength", since=11, on_host=True)
def sequence_length(sequence: AnySequence) -> Tensor:
    if isinstance(sequence, TensorList):
        return T.from_sizes(len(sequence.items))
    return T.host_call(sequences.length, [sequence.box], [((), T.I64)])[0]


@operator("SequenceAt", since=11, on_host=True)
def sequence_at(sequence: AnySequence, position: Tensor) -> Tensor:
    position = scalar(position, "the position")
    if isinstance(sequence, TensorList):
        if position.is_fixed:
            return sequence.items[_index(sequence, position)]
        if len({item.shape for item in sequence.items}) == 1:
            return T.take(concat_from_sequence(sequence, axis=0, new_axis=1), position, 0)
    return unboxed_call(sequences.at, [box_of(sequence), position], content_of(sequence))


@operator("SequenceInsert", since=11, on_host=True)
def sequence_insert(
    sequence: AnySequence, item: Tensor, position: Tensor | None = None
) -> AnySequence:
    content = content_of(sequence)
    _require_dtype(item, content.dtype)
    if isinstance(sequence, TensorList) and (position is None or position.is_fixed):
        items = sequence.items
        index = len(items) if position is None else _index(sequence, position, inserting=True)
        return TensorList((*items[:index], item, *items[index:]), item.dtype)
    sources = [
        box_of(sequence),
        item,
        *([] if position is None else [scalar(position, "the position")]),
    ]
    return boxed_call(sequences.insert, sources, content | content_of(sequence_construct(item)))


@operator("SequenceErase", since=11, on_host=True)
def sequence_erase(sequence: AnySequence, position: Tensor | None = None) -> AnySequence:
    position = T.from_sizes(-1) if position is None else scalar(position, "the position")
    if isinstance(sequence, TensorList) and position.is_fixed:
        index = _index(sequence, position)
        return TensorList(sequence.items[:index] + sequence.items[index + 1 :], sequence.dtype)
    return boxed_call(sequences.erase, [box_of(sequence), position], content_of(sequence))


@operator("ConcatFromSequence", since=11, on_host=True)
def concat_from_sequence(sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Tensor:
    content = content_of(sequence)
    T.require(int(bool(content.outlines)), "the sequence is empty")
    if isinstance(sequence, TensorList):
        return T.concat([T.unsqueeze(x, axis) if new_axis else x for x in sequence.items], axis)

    def joined(outline: Sequence[int | None]) -> tuple[int | None, ...]:
        at = T.normal_axis(axis, len(outline) + bool(new_axis))
        return (*outline[:at], None, *outline[at + (not new_axis) :])

    result = Content("tensor", content.dtype, frozenset(map(joined, content.outlines)))
    return unboxed_call(sequences.join, [sequence.box], result, axis=axis, new_axis=bool(new_axis))


@operator("SplitToSequence", since=11, on_host=True)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    axis = T.normal_axis(axis, x.rank)
    given = T.from_sizes(1) if split is None else split
    # The standard ignores `keepdims` beside a `split`, but PyTorch's `unbind` gives both.
    are_ones = T.uniform_value(given) == 1
    keeps_axis = bool(keepdims) or not (are_ones and given.rank == 0)
    T.require(int(given.rank <= 1), "split must be a scalar or a vector, not ", given.shape)
    if (lengths := _part_lengths(x.shape[axis], given)) is not None:
        starts = itertools.accumulate(lengths, initial=0)
        parts = [T.narrow(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]
        return TensorList(tuple(p if keeps_axis else T.squeeze(p, axis) for p in parts), x.dtype)
    # PyTorch's `repeat_interleave` splits by a vector of ones.
    middle = [1 if are_ones else None] if keeps_axis else []
    outline: Any = (*x.shape[:axis], *middle, *x.shape[axis + 1 :])
    content = Content("seq", x.dtype, outlines([outline]))
    return boxed_call(sequences.split, [x, given], content, axis=axis, keepdims=keeps_axis)


@operator("SequenceMap", since=17, on_host=True)
def sequence_map(*inputs: Tensor | AnySequence, body: Subgraph) -> list[Value]:
    lengths = [sequence_length(x) for x in inputs if not isinstance(x, Tensor)]
    first, *others = (one_size(length, "the length") for length in lengths)
    for other in others:
        T.require_equal(first, other, "the lengths of the sequences")

    def apply(position: Tensor, outer: Sequence[Value]) -> list[Tensor]:
        items = [
            sequence_at(x, position) if isinstance(x, TensorList | Boxed) else x
            for x in outer[: len(inputs)]
        ]
        return [as_tensor(x, "an output") for x in body(*items, captured=outer[len(inputs) :])]

    outer = [*inputs, *body.captured]
    if isinstance(first, int) and first > 0:
        rows = [apply(T.from_sizes(position), outer) for position in range(first)]
        return [sequence_construct(*column) for column in zip(*rows, strict=True)]

    def trip(position: Tensor, so_far: Sequence[Any], outer: Sequence[Value]) -> list[Value]:
        return [T.always(), *map(sequence_insert, so_far, apply(position, outer), strict=True)]

    empty = [TensorList((), dtype) for dtype in _mapped_dtypes(inputs, body)]
    return run_loop(lengths[0], T.always(), empty, outer, trip, has_slices=False)


def _mapped_dtypes(inputs: Sequence[Tensor | AnySequence], body: Subgraph) -> list[T.DType]:
    """Found by a trace that is thrown away."""
    contents = [content_of(x) for x in inputs]
    if not all(content.outlines for content in contents):
        return [contents[0].dtype] * body.output_count  # an empty sequence gives empty ones
    with nested_scope():
        position = T.parameter("position", (), T.I64)
        items = [x if isinstance(x, Tensor) else sequence_at(x, position) for x in inputs]
        return [as_tensor(result, "an output").dtype for result in body(*items)]


@operator("Optional", since=15)
def optional(value: Value = None, *, type: object = None) -> Value:
    return value


@operator("OptionalHasElement", since=15, on_host=True)
def optional_has_element(value: Value = None) -> Tensor:
    if isinstance(value, Boxed):
        return T.host_call(boxes.is_filled, [value.box], [((), T.BOOL)])[0]
    return T.constant(value is not None)


@operator("OptionalGetElement", since=15, on_host=True)
def optional_get_element(value: Value) -> Value:
    T.require(int(value is not None), "the optional value is absent", error=errors.InvalidArgument)
    if not isinstance(value, Boxed):
        return value
    if value.content.kind == "tensor":
        return unboxed_call(boxes.unbox_array, [value.box], value.content)
    return boxed_call(boxes.filled, [value.box], value.content)


def _index(sequence: TensorList, position: Tensor, *, inserting: bool = False) -> int:
    wanted = T.static_value(position, "the position").item()
    try:
        return sequences.checked_position(wanted, len(sequence.items), inserting=inserting)
    except errors.InvalidArgument as failure:
        raise errors.InvalidArgument(f"{current_scope().origin}: {failure}") from None


def _require_dtype(item: Tensor, dtype: T.DType) -> None:
    message = f"a sequence of {dtype} cannot hold a tensor of {item.dtype}"
    T.require(int(item.dtype == dtype), message, error=errors.InvalidGraph)


def _part_lengths(size: Size, split: Tensor) -> list[Size] | None:
    """None unless their number is known, and small."""
    if split.rank == 1:
        if not isinstance(split.size, int) or split.size > _LONGEST_LIST:
            return None
        lengths = T.sizes_of(split, "split")
        valid = dims.equal(sum(lengths), size)
        for condition in (valid, *(dims.at_most(0, length) for length in lengths)):
            T.require(condition, "cannot split an axis of size ", size, " by ", tuple(lengths))
        return lengths
    if not isinstance(size, int) or not split.is_fixed:
        return None
    step = int(T.static_value(split, "split"))
    T.require(int(step > 0), f"cannot split an axis of size {size} by {step}")
    starts = range(0, size, step)
    return [min(step, size - start) for start in starts] if len(starts) <= _LONGEST_LIST else None
