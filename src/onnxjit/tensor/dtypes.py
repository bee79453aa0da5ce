"""Element types. They are NumPy's, with `ml_dtypes` for those that NumPy lacks."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
OBJECT: DType = np.dtype(object)
"""Strings, and any other Python value. Native code moves and compares handles to them."""


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def limits(dtype: DType) -> tuple[float, float]:
    """The least and greatest finite values."""
    if is_float(dtype):
        floats = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        return float(floats.min), float(floats.max)
    if dtype == BOOL:
        return False, True
    integers = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(integers.min), int(integers.max)


def computed(dtype: DType) -> DType:
    """The type in which machine code holds values of `dtype`."""
    if is_float(dtype):
        return F64 if dtype == F64 else F32
    if dtype == OBJECT:
        return I64
    if is_integer(dtype) and dtype.itemsize == 1:
        return U8 if dtype.name.startswith("u") else I8
    return dtype
