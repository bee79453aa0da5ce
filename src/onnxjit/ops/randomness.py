"""Random numbers: a hash of each element's position and of a key that is new in every run.

With a `seed` attribute the key is fixed, so every run draws the same numbers.
"""

import math
from collections.abc import Sequence

import numpy as np

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Shape
from onnxjit.ops.arguments import dtype_of, lengths, require_rank, scalar
from onnxjit.ops.registry import operator
from onnxjit.tensor import DType, Tensor


class _Generator:
    """Each draw is a tensor of one shape, independent of the other draws."""

    def __init__(self, shape: Shape, seed: float | None) -> None:
        key = T.entropy() if seed is None else T.constant(_key_of(seed))
        positions = T.reshape(T.arange(dims.product(shape)), shape)
        self._state = _mix(T.cast(positions, T.U32) ^ T.cast(key, T.U32)) + T.cast(key >> 32, T.U32)
        if not T.assume(dims.at_most(positions.size, 2**32)):
            self._state += _mix(T.cast(positions >> 32, T.U32))

    def uniform(self, dtype: DType) -> Tensor:
        """From 0 up to but not including 1, in the type in which `dtype` is computed."""
        if dtype == T.F64:
            high, low = (T.cast(self._bits(count), T.F64) for count in (26, 27))
            return (high + low * 2.0**-27) * 2.0**-26
        return T.cast(self._bits(24), T.F32) * 2.0**-24

    def normal(self, dtype: DType) -> Tensor:
        """By the Box-Muller transform."""
        radius = T.sqrt(-2 * T.log(1 - self.uniform(dtype)))
        return radius * T.cos(math.tau * self.uniform(dtype))

    def _bits(self, count: int) -> Tensor:
        self._state += 0x9E37_79B9  # the golden ratio keeps the draws' states far apart
        return T.bitcast(_mix(self._state) >> (32 - count), T.I32)


def _key_of(seed: float) -> np.uint64:
    bits = int(np.float64(seed).view(np.uint64))
    return np.uint64(np.random.SeedSequence(bits).generate_state(1, np.uint64)[0])


def _mix(x: Tensor) -> Tensor:
    """Each bit of the input flips each bit of the result half of the time (Wellons's constants)."""
    x = (x ^ (x >> 16)) * 0x7FEB_352D
    x = (x ^ (x >> 15)) * 0x846C_A68B
    return x ^ (x >> 16)


def _float_type(code: int | None, like: Tensor) -> DType:
    dtype = like.dtype if code is None else dtype_of(code)
    T.require(int(T.is_float(dtype)), f"cannot draw {dtype} numbers", error=errors.InvalidGraph)
    return dtype


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    wanted = _float_type(dtype, x)
    return T.demote(_Generator(x.shape, seed).uniform(wanted) * (high - low) + low, wanted)


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    wanted = _float_type(dtype, x)
    return T.demote(_Generator(x.shape, seed).normal(wanted) * scale + mean, wanted)


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    like = T.full(lengths(shape, "the shape"), 0, T.F32)
    return random_uniform_like(like, dtype=dtype, low=low, high=high, seed=seed)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    like = T.full(lengths(shape, "the shape"), 0, T.F32)
    return random_normal_like(like, dtype=dtype, mean=mean, scale=scale, seed=seed)


@operator("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    success = _Generator(chance.shape, seed).uniform(chance.dtype) < T.promote(chance)
    return T.demote(success, chance.dtype if dtype is None else dtype_of(dtype))


@operator("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    require_rank(logits, 2, "the input")
    batch, classes = logits.shape
    T.require(dims.at_most(1, classes), "there is no class to draw", error=errors.InvalidArgument)
    wide = T.cast(logits, T.F64)  # a running sum in float32 would lose the rare classes
    edges = T.unsqueeze(T.accumulate("add", T.exp(wide - T.reduce("fmax", wide, [1])), 1), 1)
    shape = (batch, *lengths([sample_size], "sample_size"), 1)
    draws = _Generator(shape, seed).uniform(T.F64) * T.narrow(edges, 2, classes - 1, 1)
    passed = T.reduce("add", T.cast(edges <= draws, T.I64), [2], keepdims=False)
    return T.cast(T.minimum(passed, classes - 1), dtype_of(dtype))


@operator("Dropout")
def inference_dropout(x: Tensor, *, ratio: float = 0.5, opset: int = 10) -> tuple[Tensor, Tensor]:
    return x, T.full(x.shape, 1, T.BOOL if opset >= 10 else x.dtype)


@operator("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training is None or T.uniform_value(training) == 0:
        return inference_dropout(x)
    wide = T.promote(x)
    rate = T.constant(0.5) if ratio is None else scalar(ratio, "the ratio")
    rate = T.where(scalar(training, "training_mode"), T.cast(rate, wide.dtype), 0)
    kept = _Generator(x.shape, seed).uniform(wide.dtype) >= rate
    return T.demote(wide * T.where(kept, 1 / (1 - rate), 0), x.dtype), kept
