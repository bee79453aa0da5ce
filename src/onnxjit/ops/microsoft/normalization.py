"""Layer normalizations, with the sums that come before them in transformers."""

from typing import Any

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_rank, scalar
from onnxjit.ops.normalization import layer_normalization, rms_normalization
from onnxjit.ops.quantization import dequantize
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor


@operator("SimplifiedLayerNormalization")
@operator("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    wide = T.promote(x)
    power = T.mean(wide * wide, range(T.normal_axis(axis, x.rank), x.rank))
    return y, 1 / T.sqrt(power + epsilon)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _sum(x, bias, skip)
    return *layer_normalization(total, scale, shift, epsilon=epsilon), total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _sum(x, bias, skip)
    y, inverse = simplified_layer_normalization(total, scale, epsilon=epsilon)
    return y, T.full(inverse.shape, 0, inverse.dtype), inverse, total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    words: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalized embeddings, each sequence's length, and the embeddings."""
    require_rank(words, 2, "input_ids")
    batch, length = words.shape
    if positions is None:
        known = position_table.shape[0]
        message = ("a sequence of ", length, " is longer than the ", known, " positions known")
        T.require(dims.at_most(length, known), *message, error=errors.InvalidArgument)
        placed = T.narrow(position_table, 0, 0, length)
    else:
        placed = T.take(position_table, positions, 0)
    segmented = None
    if segments is not None and segment_table is not None:
        segmented = T.take(segment_table, segments, 0)
    total = _sum(T.take(word_table, words, 0), placed, segmented)
    if mask is None:
        lengths = T.full([batch], 0, T.I32)
    else:
        lengths = T.reduce("add", T.cast(T.equal(mask, 1), T.I32), [1], keepdims=False)
    return layer_normalization(total, scale, shift, epsilon=epsilon)[0], lengths, total


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    words: Tensor, segments: Tensor | None, *inputs: Tensor | None, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor]:
    """The inputs go on with five tensors of codes, the mask, five scales and five zero points."""
    T.require(int(len(inputs) == 16), "it takes 18 inputs", error=errors.InvalidGraph)

    def dequantized(number: int) -> Any:
        codes, scale, zero_point = inputs[number], inputs[6 + number], inputs[11 + number]
        if codes is None or scale is None or zero_point is None:
            message = "only the segments' table, scale and zero point may be left out"
            T.require(int(number == 2), message, error=errors.InvalidGraph)
            return None
        return dequantize(codes, scalar(scale, "a scale"), scalar(zero_point, "a zero point"))

    word_table, position_table, segment_table, scale, shift = map(dequantized, range(5))
    return embed_layer_normalization(
        words, segments, word_table, position_table, segment_table, scale, shift, inputs[5],
        epsilon=epsilon,
    )[:2]  # fmt: skip


def _sum(x: Tensor, *others: Tensor | None) -> Tensor:
    return sum((other for other in others if other is not None), x)
