"""Normalization layers."""

from collections.abc import Iterable, Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops import roles
from onnxjit.ops.arguments import dtype_of, in_float32, require_one_of, require_rank, require_shape
from onnxjit.ops.reductions import l1_norm, l2_norm
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor


def moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance, in two passes: one would cancel where the mean is large."""
    axes = list(axes)
    mean = T.mean(x, axes)
    return mean, T.mean((x - mean) * (x - mean), axes)


@operator("LayerNormalization", roles=roles.trailing(-1))
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    wide = _stashed(x, stash_type)
    mean, variance = moments(wide, range(T.normal_axis(axis, x.rank), x.rank))
    inverse = 1 / T.sqrt(variance + epsilon)
    result = _affine((wide - mean) * inverse, scale, bias)
    stash = dtype_of(stash_type)
    return T.demote(result, x.dtype), T.demote(mean, stash), T.demote(inverse, stash)


@operator("RMSNormalization", roles=roles.trailing(-1))
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = _stashed(x, stash_type)
    power = T.mean(wide * wide, range(T.normal_axis(axis, x.rank), x.rank))
    return T.demote(_affine(wide * (1 / T.sqrt(power + epsilon)), scale), scale.dtype)


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    output_count: int = 1,
) -> list[Tensor]:
    require_rank(x, 1, "the input", or_more=True)
    wide = T.promote(T.unsqueeze(x, 1) if x.rank == 1 else x)
    kept = 1 if spatial else wide.rank - 1
    given = {"the scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    gain, shift, *statistics = (_per_channel(t, wide, what, kept) for what, t in given.items())
    extras = []
    if training_mode or output_count > 1:
        batch = list(moments(wide, [0, *range(1 + kept, wide.rank)]))
        pairs = zip(statistics, batch, strict=True)
        extras = [old * momentum + new * (1 - momentum) for old, new in pairs] + batch
        statistics = batch
    gain = gain / T.sqrt(statistics[1] + epsilon)
    result = T.reshape(wide * gain + (shift - statistics[0] * gain), x.shape)
    extras = [T.demote(T.reshape(extra, mean.shape), mean.dtype) for extra in extras]
    return [T.demote(result, x.dtype), *extras]


@operator("InstanceNormalization")
@in_float32
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    mean, variance = moments(x, range(2, x.rank))
    gain = _per_channel(scale, x, "the scale") / T.sqrt(variance + epsilon)
    return (x - mean) * gain + _per_channel(bias, x, "the bias")


@operator("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int = 21,
) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    T.require(int(num_groups > 0), "num_groups must be positive", error=errors.InvalidGraph)
    batch, channels, *space = x.shape
    T.require(dims.equal(channels % num_groups, 0), channels, f" channels in {num_groups} groups")
    groups = T.reshape(_stashed(x, stash_type), (batch, num_groups, channels // num_groups, *space))
    mean, variance = moments(groups, range(2, groups.rank))

    def spread(weights: Tensor, what: str) -> Tensor:
        """Before opset 21 there is one weight for each group, not for each channel."""
        each = 1 if opset < 21 and weights.shape == (num_groups,) else groups.shape[2]
        weights = require_shape(weights, [num_groups * each], what)
        return T.cast(T.reshape(weights, (num_groups, each, *[1] * len(space))), groups.dtype)

    gain = spread(scale, "the scale") / T.sqrt(variance + epsilon)
    return T.demote(T.reshape((groups - mean) * gain + spread(bias, "the bias"), x.shape), x.dtype)


@operator("MeanVarianceNormalization")
@in_float32
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    mean, variance = moments(x, axes or range(x.rank))
    return (x - mean) * (1 / (T.sqrt(variance) + epsilon))


@operator("LpNormalization", roles=roles.along(-1))
@in_float32
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require_one_of("p", p, (1, 2))
    norm = (l1_norm if p == 1 else l2_norm)(x, [axis])
    return x * T.where(T.equal(norm, 0), 0, 1 / norm)


@operator("LRN")
@in_float32
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    T.require(int(size > 0), "size must be positive", error=errors.InvalidGraph)
    rest = [0] * (x.rank - 2)
    zero = T.constant(0, x.dtype)
    squares = T.pad(x * x, [0, (size - 1) // 2, *rest], [0, size // 2, *rest], zero)
    windows = T.remap(squares, (size, *x.shape), lambda i: (i[1], i[2] + i[0], *i[3:]))
    energy = T.reduce("add", windows, [0], keepdims=False) * (alpha / size) + bias
    if beta == 0.75:  # the usual value, for which square roots are much cheaper than a power
        return x / T.sqrt(energy * T.sqrt(energy))
    return x * T.power(energy, -beta)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """`x` in the type in which its statistics are computed, which never loses precision."""
    return T.cast(x, T.F64) if dtype_of(stash_type) == T.F64 else T.promote(x)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    scaled = x * T.cast(scale, x.dtype)
    return scaled if bias is None else scaled + T.cast(bias, x.dtype)


def _per_channel(values: Tensor, x: Tensor, what: str, axes: int = 1) -> Tensor:
    """Values for the `axes` axes of `x` that follow the batch, ready to broadcast."""
    values = require_shape(T.cast(values, x.dtype), x.shape[1 : 1 + axes], what)
    return T.reshape(values, (*values.shape, *[1] * (x.rank - 1 - axes)))
