"""Rewrites from standard ONNX to standard ONNX. `onnx` is imported only when they are used."""

from __future__ import annotations  # so that `inspect.signature` needs no further import

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def optimize(
    model: onnx.ModelProto | str | os.PathLike[str] | bytes,
    *,
    disabled_optimizers: Iterable[str] = (),
) -> onnx.ModelProto:
    """A new model with the same inputs, outputs and answers, which any runtime can load."""
    from onnxjit.optimize.files import Optimized

    return Optimized.of(model, disabled_optimizers).to_proto()
