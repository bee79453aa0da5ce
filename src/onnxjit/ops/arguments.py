"""Reading the inputs and attributes that many operators share."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import onnx

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.dims import Dim, Shape, Size, Symbol
from onnxjit.tensor import DType, Tensor

type Integers = Tensor | Sequence[int]
"""A list that older opsets give as an attribute and newer ones as an input."""


def dtype_of(code: int) -> DType:
    """The dtype that an attribute names by its number in `TensorProto.DataType`."""
    known = int(code in onnx.helper.get_all_tensor_dtypes())
    T.require(known, f"{code} is not the number of a data type", error=errors.InvalidGraph)
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def require_attribute(valid: bool, message: str) -> None:
    T.require(int(valid), message, error=errors.InvalidGraph)


def require_one_of(name: str, value: object, choices: Collection[object]) -> None:
    message = f"{name} must be one of {list(choices)}, not {value!r}"
    T.require(int(value in choices), message, error=errors.InvalidGraph)


def require_rank(x: Tensor, rank: int, what: str, *, or_more: bool = False) -> None:
    valid = int(x.rank == rank or (or_more and x.rank > rank))
    message = f"{what} must have {'at least ' * or_more}{rank} axes, but has shape "
    T.require(valid, message, x.shape, error=errors.InvalidArgument)


def require_shape(x: Tensor, shape: Sequence[Size], what: str) -> Tensor:
    """`x`, with its sizes spelled as in `shape`."""
    message = (f"{what} must have shape ", tuple(shape), ", not ", x.shape)
    T.require(int(x.rank == len(shape)), *message, error=errors.InvalidArgument)
    for actual, wanted in zip(x.shape, shape, strict=True):
        T.require(dims.equal(actual, wanted), *message, error=errors.InvalidArgument)
    return T.expand(x, shape)


def scalar(x: Tensor, what: str) -> Tensor:
    T.require(dims.equal(x.size, 1), f"{what} must be one value, but has shape ", x.shape)
    return T.reshape(x, ())


def one_size(x: Tensor, what: str) -> Size:
    T.require(dims.equal(x.size, 1), f"{what} must be one value, but has shape ", x.shape)
    return T.sizes_of(x, what)[0]


def sizes(values: Integers, what: str) -> list[Size]:
    if not isinstance(values, Tensor):
        return list(values)
    T.require(int(not T.is_float(values.dtype)), f"{what} must be integers, not {values.dtype}")
    return T.sizes_of(values, what)


def lengths(values: Integers, what: str, limit: limits.Limit = limits.RANK) -> Shape:
    """Sizes that may not be negative. Usually there is one for each axis."""
    found = tuple(sizes(values, what))
    T.require_within(limit, len(found))
    for size in found:
        message = (f"{what} cannot be negative: ", found)
        T.require(dims.at_most(0, size), *message, error=errors.InvalidArgument)
    return found


def static_integers(values: Integers | None, what: str) -> list[int]:
    """Integers that decide ranks or code; none if they are left out."""
    if not isinstance(values, Tensor):
        return list(values or ())
    T.require_within(limits.SIZES, dims.bounds(values.size)[0])
    return [] if values.size == 0 else list(map(int, T.static_value(values, what).flat))


def distinct_axes(axes: Integers | None, rank: int) -> list[int]:
    found = [T.normal_axis(axis, rank) for axis in static_integers(axes, "the axes")]
    distinct = int(len(set(found)) == len(found))
    T.require(distinct, f"the axes {found} repeat", error=errors.InvalidArgument)
    return found


def is_data(*values: Size) -> bool:
    """Whether any was read from a tensor's elements, so that not even its sign can be guessed."""
    atoms = (atom for value in values if isinstance(value, Dim) for atom in value.atoms)
    return any(isinstance(atom, Symbol) and atom.least < 0 for atom in atoms)


def likely_at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right` is proven, or holds for typical sizes and may be assumed."""
    condition = dims.at_most(left, right)
    plausible = dims.typical(condition) == 1 and not is_data(left, right)
    return condition == 1 or (plausible and T.assume(condition))


def positive_part(size: Size) -> Size:
    return size if likely_at_most(0, size) else dims.maximum(size, 0)


def in_float32[F: Callable[..., Tensor]](function: F) -> F:
    """Make an operator see narrow floats as float32, so that its own constants stay precise.

    The result gets the dtype of the first input.
    """

    @functools.wraps(function)
    def promoted(x: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
        inputs = [None if tensor is None else T.promote(tensor) for tensor in (x, *others)]
        return T.demote(function(*inputs, **attributes), x.dtype)

    return cast(F, promoted)
