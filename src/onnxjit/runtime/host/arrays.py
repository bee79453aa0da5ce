"""Rare numerical operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def unique_rows(rows: NDArray[Any], *, ascending: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each distinct row's first position and count, stacked; and each row's place among them."""
    # Ranks stand in for the elements, since NumPy cannot compare rows of strings.
    ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    keys = ranks if rows.shape[1] > 1 else ranks.sum(axis=1)
    _, firsts, inverse, counts = np.unique(keys, True, True, True, axis=0)
    table, inverse = np.stack([firsts, counts]), inverse.reshape(-1)
    if ascending:
        return table, inverse
    order = np.argsort(firsts)
    return table[:, order], np.argsort(order)[inverse]


def determinant(matrices: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.det(matrices))


def inverse(matrices: NDArray[Any]) -> NDArray[Any]:
    """A singular matrix gives NaN, and leaves the others alone."""
    with np.errstate(all="ignore"):
        is_singular = np.asarray(np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        identity = np.eye(matrices.shape[-1], dtype=matrices.dtype)
        return np.where(
            is_singular, np.nan, np.linalg.inv(np.where(is_singular, identity, matrices))
        )


def fourier(
    signal: NDArray[Any], length: NDArray[Any], *, inverse: bool, onesided: bool
) -> NDArray[Any]:
    """The transform along the last axis but one. The last holds real and any imaginary parts."""
    parts = signal.astype(np.float64)
    values = parts[..., 0] if parts.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]
    if inverse and onesided:
        return np.fft.irfft(values, int(length))[..., None]
    transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    spectrum = transform(values, int(length))
    return np.stack([spectrum.real, spectrum.imag], axis=-1)
