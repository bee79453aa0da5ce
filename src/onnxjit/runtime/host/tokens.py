"""Splitting strings into tokens, and hashing them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit.runtime.host.text import compile_re2


def tokenize(
    texts: NDArray[Any],
    *,
    pattern: str,
    separators: Sequence[str],
    shortest: int,
    mark: bool,
    padding: str,
) -> NDArray[Any]:
    """The matches of `pattern`, or if it is empty, what lies between the `separators`."""

    def tokens_of(text: str) -> list[str]:
        if pattern:
            pieces = [match[0] for match in compile_re2(pattern).finditer(text)]
        else:
            pieces = [text]
            for separator in separators:
                pieces = [part for piece in pieces for part in _between(separator, piece)]
        return [piece for piece in pieces if len(piece) >= shortest]

    rows = list(map(tokens_of, texts.flat))
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    width = max(map(len, rows), default=0)
    padded = np.array([row + [padding] * (width - len(row)) for row in rows], object)
    return padded.reshape(*texts.shape, width)


def murmur_hash(keys: NDArray[Any], *, seed: int) -> NDArray[Any]:
    """The 32-bit MurmurHash3 of each string's UTF-8, or of each number's bytes."""
    if keys.dtype == object:
        encoded = [text.encode() for text in keys.flat]
        lengths = np.fromiter(map(len, encoded), np.uint32, keys.size)
        packed = np.array(encoded, f"S{lengths.max(initial=0) // 4 * 4 + 4}")
    else:
        lengths, packed = np.full(keys.size, keys.itemsize, np.uint32), keys.ravel()
    words = packed.view("<u4").reshape(keys.size, packed.itemsize // 4)
    state = np.full(keys.size, seed, np.uint32)
    for position, word in enumerate(words.T):
        # The zeros past the end of a key scramble to zero, and so change nothing.
        state ^= _rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        state = np.where(position < lengths // 4, _rotated(state, 13) * 5 + 0xE6546B64, state)
    state ^= lengths
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return np.reshape(state ^ state >> 16, keys.shape)


def _between(separator: str, text: str) -> Iterator[str]:
    """Unlike `re.split`, this does not also give what the pattern's groups capture."""
    start = 0
    for match in compile_re2(separator).finditer(text):
        yield text[start : match.start()]
        start = match.end()
    yield text[start:]


def _rotated(words: NDArray[Any], bits: int) -> NDArray[Any]:
    return np.asarray(words << bits | words >> (32 - bits))
