"""Operators on strings, and on encoded images."""

import re
from collections.abc import Sequence

import numpy as np

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.ops.arguments import require_attribute, require_one_of
from onnxjit.ops.registry import operator
from onnxjit.runtime.host import images, text
from onnxjit.tensor import Tensor


@operator("StringConcat", since=20, on_host=True)
def string_concat(left: Tensor, right: Tensor) -> list[Tensor]:
    _require_strings(left, right)
    shape = T.broadcast_shapes(left.shape, right.shape)
    return T.host_call(text.concatenate, [left, right], [(shape, T.OBJECT)])


@operator("StringSplit", since=20, on_host=True)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    _require_strings(x)
    results = [((*x.shape, None), T.OBJECT), (x.shape, T.I64)]
    return T.host_call(text.split, [x], results, delimiter=delimiter, maxsplit=maxsplit)


@operator("StringNormalizer", since=10, on_host=True)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> list[Tensor]:
    """Case follows Unicode's rules in every locale."""
    _require_strings(x)
    require_one_of("case_change_action", case_change_action, text.CASE_CHANGES)
    is_row = dims.equal(x.shape[0], 1) if x.rank == 2 else int(x.rank == 1)
    T.require(is_row, "expected the shape [C] or [1, C], got ", x.shape)
    return T.host_call(
        text.normalize,
        [x],
        [((1, None)[-x.rank :], T.OBJECT)],
        stopwords=list(stopwords),
        is_case_sensitive=bool(is_case_sensitive),
        action=case_change_action,
    )


@operator("RegexFullMatch", since=20, on_host=True)
def regex_full_match(x: Tensor, *, pattern: str = "") -> list[Tensor]:
    _require_strings(x)
    try:
        text.compile_re2(pattern)
    except re.error as failure:
        T.require(0, f"the pattern {pattern!r} is invalid: {failure}", error=errors.InvalidGraph)
    return T.host_call(text.full_match, [x], [(x.shape, T.BOOL)], pattern=pattern)


@operator("TfIdfVectorizer", since=9, on_host=True)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    require_one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    T.require(int(x.rank <= 2), "expected the shape [C] or [N, C], got ", x.shape)
    pool: Sequence[str | int] = pool_strings if x.dtype == T.OBJECT else pool_int64s
    is_inside = all(0 <= start <= len(pool) for start in ngram_counts)
    is_rising = list(ngram_counts) == sorted(ngram_counts)
    require_attribute(is_inside and is_rising, "ngram_counts must be rising positions in the pool")
    sections = zip(ngram_counts, (*ngram_counts[1:], len(pool)), strict=True)
    grams = [
        list(pool[at : at + length])
        for length, (start, end) in enumerate(sections, 1)
        for at in range(start, end, length)
    ]
    valid = len(grams) == len(ngram_indexes) and min(ngram_indexes) >= 0
    message = f"ngram_indexes must give a position to each of the pool's {len(grams)} n-grams"
    T.require(int(valid), message, error=errors.InvalidGraph)

    wanted = [n for n, gram in enumerate(grams) if min_gram_length <= len(gram) <= max_gram_length]
    rows = x if x.rank == 2 else T.reshape(x, (1, x.size))
    width = max(ngram_indexes) + 1
    T.require_within(limits.COLUMNS, width)
    [counts] = T.host_call(
        text.count_ngrams,
        [rows],
        [((rows.shape[0], width), T.F32)],
        grams=[grams[n] for n in wanted],
        columns=[ngram_indexes[n] for n in wanted],
        most_skipped=max_skip_count,
        width=width,
    )
    scores = T.minimum(counts, 1) if mode == "IDF" else counts
    if weights and mode != "TF":
        by_column = np.ones(width, T.F32)
        by_column[list(ngram_indexes)] = weights
        scores *= T.constant(by_column)
    return scores if x.rank == 2 else T.squeeze(scores, 0)


@operator("ImageDecoder", since=20, on_host=True)
def image_decoder(encoded: Tensor, *, pixel_format: str = "RGB") -> list[Tensor]:
    require_one_of("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    shape = (None, None, 1 if pixel_format == "Grayscale" else 3)
    return T.host_call(images.decode, [encoded], [(shape, T.U8)], pixel_format=pixel_format)


def _require_strings(*tensors: Tensor) -> None:
    for x in tensors:
        message = f"expected strings, got {x.dtype}"
        T.require(int(x.dtype == T.OBJECT), message, error=errors.InvalidGraph)
