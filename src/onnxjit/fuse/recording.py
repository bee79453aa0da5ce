"""Keeping the groups that fusion finds, for whoever wants to explain a compilation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxjit.fuse.groups import Group

_recorded: ContextVar[list[Group] | None] = ContextVar("groups", default=None)


@contextmanager
def recording_groups() -> Iterator[list[Group]]:
    """Those of all the blocks that are fused meanwhile, each after the groups that it reads."""
    groups: list[Group] = []
    token = _recorded.set(groups)
    try:
        yield groups
    finally:
        _recorded.reset(token)


def record(groups: Iterable[Group]) -> None:
    if (recorded := _recorded.get()) is not None:
        recorded += groups
