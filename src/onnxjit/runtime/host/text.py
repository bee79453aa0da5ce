"""Operators on strings."""

import functools
import itertools
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import limits

CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "LOWER": str.lower,
    "UPPER": str.upper,
    "NONE": str,
}

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_ESCAPE = r"\\[pP](?:\{\w+\}|\w)|\\x\{\w+\}|\\."
_POSIX_CLASS = r"\[:\w+:\]"
_RE2_PIECE = re.compile(rf"{_ESCAPE}|\[\^?\]?(?:{_POSIX_CLASS}|\\.|[^\]])*\]", re.DOTALL)
_RE2_CLASS_PIECE = re.compile(f"{_ESCAPE}|{_POSIX_CLASS}", re.DOTALL)


def concatenate(left: NDArray[Any], right: NDArray[Any]) -> Any:
    longest = (max(map(len, side.flat), default=0) for side in (left, right))
    limits.STRING_LENGTH.check(sum(longest))
    return left + right


def split(
    texts: NDArray[Any], *, delimiter: str, maxsplit: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    pieces: list[list[str]]
    pieces = [text.split(delimiter or None, maxsplit) if text else [] for text in texts.flat]
    counts = np.array([len(row) for row in pieces], np.int64)
    width = counts.max(initial=0)
    padded = np.array([row + [""] * (width - len(row)) for row in pieces], object)
    return padded.reshape(*texts.shape, width), counts.reshape(texts.shape)


def normalize(
    words: NDArray[Any], *, stopwords: Sequence[str], is_case_sensitive: bool, action: str
) -> NDArray[Any]:
    compared = str if is_case_sensitive else str.lower
    changed = CASE_CHANGES[action]
    dropped = set(map(compared, stopwords))
    kept = [changed(word) for word in words.flat if compared(word) not in dropped]
    return np.array(kept or [""], object).reshape(*words.shape[:-1], -1)


def full_match(texts: NDArray[Any], *, pattern: str) -> NDArray[Any]:
    matches = map(compile_re2(pattern).fullmatch, texts.flat)
    return np.array([match is not None for match in matches], bool).reshape(texts.shape)


def count_ngrams(
    rows: NDArray[Any],
    *,
    grams: Sequence[Sequence[str | int]],
    columns: Sequence[int],
    most_skipped: int,
    width: int,
) -> NDArray[Any]:
    """How often each of `grams` occurs in each row, with equal gaps between its items."""
    column_of = dict(zip(map(tuple, grams), columns, strict=True))
    lengths = set(map(len, grams))
    counts = np.zeros((len(rows), width), np.float32)
    for row, total in zip(rows.tolist(), counts, strict=True):
        for length in lengths:
            for stride in range(1, min(most_skipped, len(row)) + 2 if length > 1 else 2):
                windows = zip(*(row[n * stride :] for n in range(length)), strict=False)
                found = [column_of[window] for window in windows if window in column_of]
                np.add.at(total, found, 1)
    return counts


@functools.lru_cache(maxsize=64)
def compile_re2(pattern: str) -> re.Pattern[str]:
    """The standard's patterns are RE2's, which has classes that Python spells otherwise."""

    def outside_class(match: re.Match[str]) -> str:
        piece = match[0]
        if piece.startswith("["):
            return "[" + _RE2_CLASS_PIECE.sub(lambda inner: _class_members(inner[0]), piece[1:])
        if piece[1] in "pP":
            return f"[{_class_members(piece)}]"
        return r"\Z" if piece == r"\z" else _class_members(piece)

    return re.compile(_RE2_PIECE.sub(outside_class, pattern), re.ASCII)


def _class_members(piece: str) -> str:
    name = piece[2:].strip("{}:]")
    if piece.startswith("[:"):
        if name not in _POSIX_CLASSES:
            raise re.error(f"unknown class {piece}")
        return _POSIX_CLASSES[name]
    if piece.startswith(r"\x{"):
        return rf"\U{name:0>8}"
    return _category_ranges(name, piece[1] == "p") if piece[1] in "pP" else piece


@functools.cache
def _category_ranges(category: str, inside: bool) -> str:
    runs = itertools.groupby(
        range(sys.maxunicode + 1), lambda code: unicodedata.category(chr(code)).startswith(category)
    )
    ranges = [(belongs, list(codes)) for belongs, codes in runs]
    if len(ranges) == 1:
        raise re.error(f"{category} is not a general category of Unicode")
    return "".join(
        rf"\U{run[0]:08x}-\U{run[-1]:08x}" for belongs, run in ranges if belongs == inside
    )
