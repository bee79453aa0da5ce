"""Scaling, repairing and selecting numerical features."""

import math
from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_one_of, require_rank
from onnxjit.ops.ml.scores import require_valid
from onnxjit.ops.reductions import l1_norm, l2_norm
from onnxjit.ops.registry import ML, operator
from onnxjit.tensor import Tensor


@operator("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = T.cast(x, T.F64 if x.dtype == T.F64 else T.F32)
    return T.cast(
        (x - _per_feature(offset, x, "offsets")) * _per_feature(scale, x, "scales"), T.F32
    )


@operator("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require_one_of("norm", norm, ("MAX", "L1", "L2"))
    x = T.cast(x, T.F32)
    if norm == "MAX":
        divisor = T.reduce("fmax", x, [-1])
    else:
        divisor = (l1_norm if norm == "L1" else l2_norm)(x, [x.rank - 1])
    return x / T.where(T.equal(divisor, 0), 1, divisor)


@operator("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    imputed: Sequence[float]
    if T.is_float(x.dtype):
        imputed, replaced = imputed_value_floats, replaced_value_float
    else:
        imputed, replaced = imputed_value_int64s, replaced_value_int64
    require_valid(bool(imputed), f"there are no imputed values for {x.dtype}")
    is_missing = T.is_nan(x) if math.isnan(replaced) else T.equal(x, replaced)
    return T.where(is_missing, _per_feature(imputed, x, "imputed values"), x)


@operator("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    compared = x if T.is_float(x.dtype) else T.cast(x, T.F64)
    return T.cast(compared > threshold, x.dtype)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require_rank(x, 1, "the input", or_more=True)
    return T.take(T.unsqueeze(x, 0) if x.rank == 1 else x, T.reshape(indices, [indices.size]), -1)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input is cut, or padded with zeros, to its entry of `inputdimensions`."""
    valid = len(inputdimensions) in (0, len(inputs)) and min(inputdimensions, default=0) >= 0
    require_valid(valid, f"inputdimensions must give a width to each of {len(inputs)} inputs")
    parts = []
    for position, x in enumerate(inputs):
        shape = (x.shape[0], dims.product(x.shape[1:])) if x.rank > 1 else (1, x.size)
        width = inputdimensions[position] if inputdimensions else shape[1]
        kept = dims.minimum(width, shape[1])
        rows = T.narrow(T.reshape(T.cast(x, T.F32), shape), 1, 0, kept)
        parts.append(T.pad(rows, [0, 0], [0, width - kept], T.constant(0, T.F32)))
    return T.concat(parts, 1)


def _per_feature(values: Sequence[float], x: Tensor, what: str) -> Tensor:
    """One value for all features, or one for each."""
    if len(values) == 1:
        return T.constant(values[0], x.dtype)
    fits = dims.equal(x.shape[-1], len(values)) if x.rank else 0
    message = (f"{len(values)} {what} do not fit an input of shape ", x.shape)
    T.require(fits, *message, error=errors.InvalidArgument)
    return T.constant(values, x.dtype)
