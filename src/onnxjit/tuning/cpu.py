"""The CPU's candidates. Stored results use their names, so a name never changes its meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

type Split = Literal["one thread", "even split", "fine split"]


@dataclass(frozen=True)
class Choice:
    """Where a kernel departs from what its cost model would choose."""

    vectors: int = 0
    """How many registers wide it works."""
    block: int = 0
    """How many rows, patches or pixels it takes at a time."""
    slab_bytes: int = 0
    split: Split | None = None
    is_plain: bool = False
    """Whether to do without crossing."""
    is_dense: bool = False
    """Whether to multiply a ReLU's zeros, and padding. A width, slab or no crossing implies it."""
    filter_points: tuple[int, int] | None = None
    """Winograd's points down and across. One of each is the direct convolution."""


def _blocks(*sizes: int) -> dict[str, Choice]:
    return {f"block {size}": Choice(block=size) for size in sizes}


_SPLITS = {name: Choice(split=name) for name in get_args(Split.__value__)}
_WIDTHS = {f"width {count}": Choice(vectors=count) for count in (1, 2, 3, 4)}
_SLABS = {f"slab {size}k": Choice(slab_bytes=size << 10) for size in (32, 64, 256)}
_FILTERS = {
    f"winograd {down}x{across}": Choice(filter_points=(down, across))
    for down in (1, 4, 6)
    for across in (4, 6, 8, 10)
}
_METHODS = {"uncrossed": Choice(is_plain=True), "dense": Choice(is_dense=True)}
_PRODUCTS = _WIDTHS | _blocks(24, 48, 96, 288) | _SLABS | _SPLITS | _METHODS

CHOICES: Mapping[str, Mapping[str, Choice]] = {
    "Gemm": _PRODUCTS,
    "Convolution": {"direct": Choice(filter_points=(1, 1))} | _FILTERS | _blocks(12) | _PRODUCTS,
    "Depthwise": _blocks(4, 6, 10, 14) | _SPLITS,
    "Attention": _WIDTHS | _blocks(6, 24, 48) | _SPLITS,
    "Pointwise": _WIDTHS | _SPLITS,
}
