"""Decoding images, with Pillow."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors


def decode(encoded: NDArray[Any], *, pixel_format: str) -> NDArray[Any]:
    """[height, width, channels]. The standard asks for an empty image if the bytes are none."""
    try:
        from PIL import Image
    except ImportError:
        raise errors.NotImplemented("decoding images needs Pillow: pip install pillow") from None

    is_gray = pixel_format == "Grayscale"
    try:
        with Image.open(io.BytesIO(encoded.tobytes())) as image:
            pixels = np.atleast_3d(np.asarray(image.convert("L" if is_gray else "RGB")))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return np.empty((0, 0, 1 if is_gray else 3), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
