"""The text operators of converted scikit-learn pipelines."""

import re
from collections.abc import Sequence

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.runtime.host import tokens
from onnxjit.runtime.host.text import compile_re2
from onnxjit.tensor import Tensor


@operator("Tokenizer", domain=MICROSOFT, on_host=True)
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> list[Tensor]:
    invalid = errors.InvalidGraph
    T.require(int(x.dtype == T.OBJECT), f"expected strings, got {x.dtype}", error=invalid)
    T.require(int(bool(separators) != bool(tokenexp)), "give separators or tokenexp", error=invalid)
    for pattern in (*separators, tokenexp):
        try:
            compile_re2(pattern)
        except re.error as failure:
            T.require(0, f"the pattern {pattern!r} is invalid: {failure}", error=invalid)
    by_character = list(separators) == [""] or tokenexp == "."
    return T.host_call(
        tokens.tokenize,
        [x],
        [((*x.shape, None), T.OBJECT)],
        pattern="(?s)." if by_character else tokenexp,
        separators=list(separators),
        shortest=max(mincharnum, 1),
        mark=bool(mark),
        padding=pad_value,
    )


@operator("MurmurHash3", domain=MICROSOFT, on_host=True)
def murmur_hash(x: Tensor, *, seed: int = 0, positive: int = 1) -> Tensor:
    [hashes] = T.host_call(tokens.murmur_hash, [x], [(x.shape, T.U32)], seed=seed % 2**32)
    return hashes if positive else T.bitcast(hashes, T.I32)
