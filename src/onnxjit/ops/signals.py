"""Windows, Fourier transforms and other operators of signal processing."""

import math

import numpy as np

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import (
    dtype_of,
    in_float32,
    one_size,
    require_rank,
    require_shape,
    scalar,
    static_integers,
)
from onnxjit.ops.registry import operator
from onnxjit.runtime.host import arrays as host
from onnxjit.tensor import Array, Tensor

_LONGEST_MATRIX_TRANSFORM = 1024
"""Up to this length a product with the Fourier basis keeps up with an FFT, and stays native."""
_SHORTEST_FOLDED = 64


@operator("HannWindow")
def hann_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def optimal_hamming_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 25 / 46, -21 / 46)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


def _cosine_window(
    size: Tensor, periodic: int, dtype: int, offset: float, *harmonics: float
) -> Tensor:
    length = _count(size, "the size", least=0)
    phase = T.cast(T.arange(length), T.F64) * math.tau / (length if periodic else length - 1)
    waves = (weight * T.cos(phase * n) for n, weight in enumerate(harmonics, 1))
    return T.cast(sum(waves, T.constant(offset, T.F64)), dtype_of(dtype))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    count, length = _count(bands, "num_mel_bins", least=0), _count(dft_length, "dft_length")
    rate, low, high = (
        T.cast(scalar(x, "each input"), T.F64) for x in (sample_rate, lowest, highest)
    )
    # The mel scale is this logarithm, up to a factor that cancels.
    low, high = (T.apply("log1p", hertz / 700) for hertz in (low, high))
    mels = low + T.cast(T.arange(count + 2), T.F64) * ((high - low) / (count + 2))
    corners = T.floor(700 * T.apply("expm1", mels) * (length + 1) / rate)
    left, peak, right = (T.narrow(corners, 0, start, count) for start in range(3))
    bins = T.unsqueeze(T.cast(T.arange(length // 2 + 1), T.F64), 1)
    slopes = T.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = T.where(T.equal(bins, peak), 1, T.maximum(slopes, 0))
    return T.cast(weights, dtype_of(output_datatype))


@operator("DFT", on_host=True)
@in_float32
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    require_rank(x, 2, "the input", or_more=True)
    axis = T.normal_axis(axis, x.rank)
    message = "the last axis holds the parts of complex numbers, and cannot be transformed"
    T.require(int(axis < x.rank - 1), message, error=errors.InvalidArgument)
    if length is not None:
        count = one_size(length, "dft_length")
    else:
        count = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    spectrum = _fourier(T.move_axis(x, axis, -2), count, bool(inverse), bool(onesided))
    return T.move_axis(spectrum, -2, axis)


@operator("DFT", since=20, on_host=True)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = -2 if axis is None else static_integers(scalar(axis, "the axis"), "the axis")[0]
    return dft_by_attribute(x, length, axis=along, inverse=inverse, onesided=onesided)


@operator("STFT", on_host=True)
@in_float32
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.rank == 2:  # as PyTorch exports a real signal
        signal = T.unsqueeze(signal, 2)
    require_rank(signal, 3, "the signal")
    batch, samples, parts = signal.shape
    step = _count(frame_step, "frame_step")
    length = samples if frame_length is None else one_size(frame_length, "frame_length")
    if window is not None:
        require_shape(window, [window.size if frame_length is None else length], "the window")
        length = window.size
    fits = dims.at_most(1, length) * dims.at_most(length, samples)
    T.require(fits, "a frame of ", length, " does not fit in ", samples, " samples")
    shape = (batch, (samples - length) // step + 1, length, parts)
    # In float32 a faint bin often cancels to exactly 0, and a phase of atan(0 / 0) is NaN.
    frames = T.remap(T.cast(signal, T.F64), shape, lambda i: (i[0], i[1] * step + i[2], i[3]))
    if window is not None:
        frames *= T.unsqueeze(T.cast(window, T.F64), 1)
    spectrum = _fourier(frames, length, inverse=False, onesided=bool(onesided))
    return _off_the_branch_cut(T.cast(spectrum, signal.dtype))


def _off_the_branch_cut(spectrum: Tensor) -> Tensor:
    """Give negative real bins a trace of an imaginary part, far below their rounding error.

    Their phase is +π, but PyTorch exports an atan2 that makes it -π unless that part is positive.
    """
    real = T.narrow(spectrum, -1, 0, 1)
    trace = real * T.constant([0, -(2.0**-60)], spectrum.dtype)
    return T.where(T.equal(spectrum, 0) & (real < 0), trace, spectrum)


def _fourier(x: Tensor, length: Size, inverse: bool, onesided: bool) -> Tensor:
    """The transform of [..., samples, 1 or 2], cut or padded with zeros to `length`."""
    *outer, samples, given_parts = x.shape
    parts = T.static_size(given_parts, "whether the signal is complex")
    allowed = (1,) if onesided and not inverse else (1, 2)
    T.require(int(parts in allowed), f"the size of the last axis must be in {list(allowed)}")
    T.require(dims.at_most(1, length), "the length of a transform must be positive, not ", length)
    spectrum = (length, 2)
    if onesided:
        spectrum = (length, 1) if inverse else (length // 2 + 1, 2)
    shape, flags = (*outer, *spectrum), {"inverse": inverse, "onesided": onesided}
    if not (_is_short(samples) and _is_short(length)):
        return T.host_call(host.fourier, [x, T.from_sizes(length)], [(shape, x.dtype)], **flags)[0]
    width = T.static_size(samples, "the length") * parts
    impulses = np.eye(width).reshape(width, -1, parts)
    basis = host.fourier(impulses, np.array(length), **flags).reshape(width, -1)
    rows = T.reshape(x, (*outer, width))
    if parts == 1 and not inverse and width == length and width >= _SHORTEST_FOLDED:
        return _fold_and_transform(rows, basis.reshape(width, -1, 2))
    return T.reshape(T.matmul(rows, T.constant(basis, x.dtype)), shape)


def _fold_and_transform(x: Tensor, basis: Array) -> Tensor:
    """Cosines are even and sines are odd, so each needs only half as many products."""
    length = len(basis)
    half = length // 2 + 1
    front = T.narrow(x, -1, 0, half)
    back = T.concat([T.narrow(x, -1, 0, 1), T.narrow(x, -1, length - 1, half - 1, -1)], -1)
    is_own_mirror = 2 * np.arange(half) % length == 0
    weights = basis[:half] / (1 + is_own_mirror)[:, None, None]
    real, imaginary = (
        T.matmul(folded, T.constant(weights[..., part], x.dtype))
        for part, folded in enumerate((front + back, front - back))
    )
    return T.concat([T.unsqueeze(real, -1), T.unsqueeze(imaginary, -1)], -1)


def _is_short(length: Size) -> bool:
    return isinstance(length, int) and 0 < length <= _LONGEST_MATRIX_TRANSFORM


def _count(x: Tensor, what: str, least: int = 1) -> Size:
    value = one_size(x, what)
    message = (f"{what} must be at least {least}, not ", value)
    T.require(dims.at_most(least, value), *message, error=errors.InvalidArgument)
    return value
