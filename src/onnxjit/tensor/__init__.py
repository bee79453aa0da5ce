"""Lazy tensors over a few primitives. Operators are written with these functions."""

from onnxjit.tensor.contraction import convolve, matmul, window_count
from onnxjit.tensor.control import always, branch, entropy, host_call, loop
from onnxjit.tensor.core import (
    Operand,
    Tensor,
    array_of,
    constant,
    from_sizes,
    known_sizes,
    parameter,
)
from onnxjit.tensor.dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    OBJECT,
    U8,
    U16,
    U32,
    U64,
    Array,
    DType,
    computed,
    is_float,
    is_integer,
    limits,
)
from onnxjit.tensor.indexing import bounded, gather, scatter_rows, take
from onnxjit.tensor.measure import NotStatic, measure, sizes_of, static_size, static_value
from onnxjit.tensor.movement import (
    arange,
    broadcast_shapes,
    concat,
    expand,
    full,
    move_axis,
    narrow,
    normal_axis,
    pad,
    permute,
    positions,
    remap,
    reshape,
    squeeze,
    unsqueeze,
)
from onnxjit.tensor.pointwise import (
    apply,
    bitcast,
    cast,
    ceil,
    center,
    clip,
    cos,
    equal,
    erf,
    exp,
    floor,
    is_nan,
    log,
    maximum,
    minimum,
    power,
    remainder,
    rint,
    sigmoid,
    sin,
    sqrt,
    tanh,
    uniform_value,
    where,
)
from onnxjit.tensor.reduction import accumulate, mean, reduce, softmax
from onnxjit.tensor.scope import Block, assume, require, require_equal, tracing

__all__ = [
    "BF16", "BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "OBJECT", "U8", "U16", "U32",
    "U64", "Array", "Block", "DType", "NotStatic", "Operand", "Tensor", "accumulate", "always",
    "apply", "arange", "array_of", "assume", "bitcast", "bounded", "branch", "broadcast_shapes",
    "cast", "ceil", "center", "clip", "computed", "concat", "constant", "convolve", "cos",
    "entropy", "equal", "erf", "exp", "expand", "floor", "from_sizes", "full", "gather",
    "host_call", "is_float", "is_integer", "is_nan", "known_sizes", "limits", "log", "loop",
    "matmul", "maximum", "mean", "measure", "minimum", "move_axis", "narrow", "normal_axis", "pad",
    "parameter", "permute", "positions", "power", "reduce", "remainder", "remap", "require",
    "require_equal", "reshape", "rint", "scatter_rows", "sigmoid", "sin", "sizes_of", "softmax",
    "sqrt", "squeeze", "static_size", "static_value", "take", "tanh", "tracing", "uniform_value",
    "unsqueeze", "where", "window_count",
]  # fmt: skip
