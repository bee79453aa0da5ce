"""Translating categories: numbers or strings that are looked up in a list."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.ml.scores import require_valid
from onnxjit.ops.registry import ML, operator
from onnxjit.runtime.host import tables
from onnxjit.tensor import Array, DType, Tensor

_MOST_COMPARED = 128
"""Up to this many keys are all compared, in vectors. More are searched."""
_KINDS = {"int64": T.I64, "float": T.F32, "string": T.OBJECT}
_DEFAULTS = {"int64": -1, "float": -0.0, "string": "_Unused"}


@operator("CategoryMapper", domain=ML)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    integers, strings = np.array(cats_int64s, T.I64), np.array(cats_strings, T.OBJECT)
    if x.dtype == T.OBJECT:
        return _translate(x, strings, integers, default_int64)
    return _translate(x, integers, strings, default_string)


@operator("LabelEncoder", domain=ML)
def label_encoder_by_position(
    x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any
) -> Tensor:
    positions = range(len(classes_strings))
    return category_mapper(x, cats_int64s=positions, cats_strings=classes_strings, **defaults)


@operator("LabelEncoder", since=2, domain=ML)
def label_encoder(x: Tensor, *, default_tensor: Array | None = None, **attributes: Any) -> Tensor:
    keys, values = _listed(attributes, "keys"), _listed(attributes, "values")
    if default_tensor is not None:
        require_valid(default_tensor.size == 1, "default_tensor must have one element")
        return _translate(x, keys, values, default_tensor.item())
    kind = _kind_of(values.dtype)
    return _translate(x, keys, values, attributes.get(f"default_{kind}", _DEFAULTS[kind]))


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    if x.dtype == T.OBJECT:
        categories = np.array(cats_strings, T.OBJECT)
    else:
        x, categories = T.cast(x, T.I64), np.array(cats_int64s, T.I64)
    require_valid(categories.size > 0, f"there are no categories for {x.dtype}")
    places = _places(x, categories)
    if not zeros:
        unknown = T.measure(T.reduce("max", T.equal(places, 0), range(x.rank)), 1)
        message = "the input has an unknown category, and zeros is 0"
        T.require(dims.equal(unknown, 0), message, error=errors.InvalidArgument)
    each = T.constant(np.arange(len(categories), dtype=T.I32) + 1)
    return T.cast(T.equal(T.unsqueeze(places, -1), each), T.F32)


def _translate(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    require_valid(len(keys) == len(values), f"there are {len(keys)} keys for {len(values)} values")
    alike = _kind_of(x.dtype) == _kind_of(keys.dtype)
    require_valid(alike, f"cannot look up {x.dtype} among keys of {keys.dtype}")
    table = np.concatenate([np.array([default], values.dtype), values])
    common = np.promote_types(x.dtype, keys.dtype)
    return T.take(T.constant(table), _places(T.cast(x, common), keys.astype(common)), 0)


def _places(x: Tensor, keys: Array) -> Tensor:
    """Where each element last occurs in `keys`, as int32 counting from 1; or 0. NaN matches NaN."""
    numbers = np.arange(len(keys), dtype=T.I32) + 1
    is_nan = keys != keys
    distinct, first = np.unique(keys[~is_nan][::-1], return_index=True)
    places = numbers[~is_nan][::-1][first]
    if len(distinct) <= _MOST_COMPARED:
        hits = T.where(T.equal(T.unsqueeze(x, -1), T.constant(distinct)), T.constant(places), 0)
        found = T.reduce("add", hits, [-1], keepdims=False)
    elif x.dtype == T.OBJECT:
        [found] = T.host_call(
            tables.look_up, [x], [(x.shape, T.I32)], keys=distinct.tolist(), values=places
        )
    else:
        at = _search(x, distinct)
        is_there = T.equal(T.take(T.constant(distinct), at, 0), x)
        found = T.where(is_there, T.take(T.constant(places), at, 0), 0)
    return T.where(T.is_nan(x), int(numbers[is_nan][-1]), found) if is_nan.any() else found


def _search(x: Tensor, ordered: Array) -> Tensor:
    """The position of the last key that is at most `x`, or 0."""
    at, left = T.full(x.shape, 0, T.I64), len(ordered)
    while left > 1:
        further = at + left // 2
        at = T.where(T.take(T.constant(ordered), further, 0) <= x, further, at)
        left -= left // 2
    return at


def _listed(attributes: Mapping[str, Any], prefix: str) -> Array:
    given = [name for name in attributes if name.startswith(prefix)]
    require_valid(len(given) == 1, f"exactly one attribute must give the {prefix}")
    dtype = _KINDS.get(given[0].removeprefix(f"{prefix}_").removesuffix("s"))
    return np.asarray(attributes[given[0]], dtype).ravel()


def _kind_of(dtype: DType) -> str:
    return "string" if dtype == T.OBJECT else "float" if T.is_float(dtype) else "int64"
