"""Conversions between numbers and strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors

_SPECIAL = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def parse_numbers(texts: NDArray[Any], *, whole: bool) -> NDArray[Any]:
    """float64 values, or with `whole` integers modulo 2**64."""
    numbers = [_parse(text, whole) for text in texts.flat]
    return np.array(numbers, np.uint64 if whole else np.float64).reshape(texts.shape)


def format_numbers(numbers: NDArray[Any]) -> NDArray[Any]:
    """Floats get eight significant digits, as in ONNX Runtime."""
    spec = ".8g" if numbers.dtype.kind == "f" else "d"
    texts = (format(number, spec) for number in numbers.ravel().tolist())
    return np.array([_SPECIAL.get(text, text) for text in texts], object).reshape(numbers.shape)


def _parse(text: str, whole: bool) -> float:
    try:
        if not whole:
            return float(text)
        return int(text if text.strip().lstrip("+-").isdigit() else float(text)) % 2**64
    except ValueError, OverflowError:
        raise errors.InvalidArgument(f"cannot cast {text!r} to a number") from None
