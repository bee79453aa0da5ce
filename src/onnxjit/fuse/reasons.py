"""Why groups end where they do, for whoever wants to explain a compilation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from onnxjit.tensor import Tensor

_recorded: ContextVar[dict[Tensor, str] | None] = ContextVar("reasons", default=None)


@contextmanager
def recording_reasons() -> Iterator[dict[Tensor, str]]:
    """By root, for all blocks that are fused meanwhile. A root comes before those that it reads."""
    reasons: dict[Tensor, str] = {}
    token = _recorded.set(reasons)
    try:
        yield reasons
    finally:
        _recorded.reset(token)


def record_reason(root: Tensor, reason: str) -> None:
    if (reasons := _recorded.get()) is not None:
        reasons[root] = reason
