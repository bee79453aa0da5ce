"""Symbolic sizes. A `Size` is an `int`, or a `Dim` when it is known only at run time."""

from onnxjit.dims.functions import (
    at_most,
    ceildiv,
    choose,
    clamp,
    either,
    equal,
    floordiv,
    is_nonnegative,
    maximum,
    minimum,
    round_up,
)
from onnxjit.dims.indexing import (
    Index,
    Shape,
    counters,
    flatten_index,
    is_static,
    lane_stride,
    product,
    stride_along,
    substitute,
    unflatten_index,
)
from onnxjit.dims.polynomial import (
    LARGEST_SIZE,
    Dim,
    Size,
    Symbol,
    bounds,
    counter,
    symbol,
    symbols_of,
    typical,
)

__all__ = [
    "LARGEST_SIZE", "Dim", "Index", "Shape", "Size", "Symbol", "at_most", "bounds", "ceildiv",
    "choose", "clamp", "counter", "counters", "either", "equal", "flatten_index", "floordiv",
    "is_nonnegative", "is_static", "lane_stride", "maximum", "minimum", "product", "round_up",
    "stride_along", "substitute", "symbol", "symbols_of", "typical", "unflatten_index",
]  # fmt: skip
