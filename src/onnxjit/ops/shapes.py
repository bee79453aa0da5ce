"""Operators that read a shape, or show the same elements in another one."""

from collections.abc import Sequence

from onnxjit import dims, errors, limits
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops import roles
from onnxjit.ops.arguments import (
    Integers,
    distinct_axes,
    is_data,
    lengths,
    require_one_of,
    require_rank,
    sizes,
    static_integers,
)
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor
from onnxjit.tensor.scope import require_within


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    for size in x.shape[start:end]:  # on record, so that no Reshape takes one for a wildcard
        T.require(dims.at_most(0, size), "a size cannot be negative, but is ", size)
    return T.from_sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return T.from_sizes(x.size)


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    asked = sizes(shape, "the shape")
    require_within(limits.RANK, len(asked))  # before their product grows out of hand
    message = ("cannot reshape ", x.shape, " to ", tuple(asked))
    entries = list(asked)
    # If the sizes fit as they are spelled, an entry can be 0 only where it is meant as a size.
    if not allowzero and (0 in asked or dims.product(asked) != x.size):
        entries[: x.rank] = map(_copy_if_zero, asked, x.shape, strict=False)
    wildcards = list(map(_is_wildcard, asked))
    T.require(dims.at_most(sum(wildcards), 1), *message)
    for entry in asked:
        T.require(dims.at_most(-1, entry), *message)
    pairs = list(zip(entries, wildcards, strict=True))
    others = dims.product(n if wild == 0 else dims.maximum(n, -n) for n, wild in pairs)
    inferred = dims.floordiv(x.size, others)
    # A maximum keeps an entry of unknown sign one atom, where `choose` would multiply out.
    resolved = [
        n if wild == 0 else inferred if wild == 1 else dims.maximum(n, -n * inferred)
        for n, wild in pairs
    ]
    T.require(dims.equal(x.size, dims.product(resolved)), *message)
    return T.reshape(x, [n if n in x.shape else T.untangled(n) for n in resolved])


def _copy_if_zero(entry: Size, own: Size) -> Size:
    if entry == own or (not is_data(entry) and T.assume(dims.at_most(1, entry))):
        return entry
    copied = own * dims.equal(entry, 0)
    return dims.maximum(entry, copied) if dims.is_nonnegative(entry) else entry + copied


def _is_wildcard(entry: Size) -> Size:
    if not is_data(entry) and T.assume(dims.at_most(0, entry)):
        return 0
    return dims.at_most(entry, -1)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if axis != x.rank:
        axis = T.normal_axis(axis, x.rank)
    return T.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@operator("Squeeze", roles=roles.squeezing)
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    if named := static_integers(axes, "the axes"):
        return T.squeeze(x, *named)
    return T.reshape(x, [n for n in x.shape if not T.static_size(dims.equal(n, 1), "the rank")])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    named = static_integers(axes, "the axes")
    return T.unsqueeze(x, *distinct_axes(named, x.rank + len(named)))


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return T.permute(x, perm or range(x.rank)[::-1])


@operator("Expand", roles=roles.expanding)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    asked = lengths(shape, "the shape")
    x = T.reshape(x, (1,) * (len(asked) - x.rank) + x.shape)
    asked = (1,) * (x.rank - len(asked)) + asked

    def meet(own: Size, entry: Size) -> Size:
        if own == 1 or not is_data(entry):
            return T.broadcast_shapes((own,), (entry,))[0]
        if isinstance(own, dims.Dim):
            return dims.choose(dims.equal(entry, 1), own, entry)
        fits = dims.either(dims.equal(entry, 1), dims.equal(entry, own))
        T.require(fits, "cannot broadcast ", x.shape, " with ", asked)
        return own

    return T.expand(x, list(map(meet, x.shape, asked, strict=True)))


@operator("Tile", roles=roles.resizing("repeats"))
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = lengths(repeats, "the repeats")
    T.require_equal(len(counts), x.rank, "the numbers of repeats and of axes")
    pairs = list(zip(counts, x.shape, strict=True))
    copies = T.remap(x, [size for pair in pairs for size in pair], lambda index: index[1::2])
    return T.reshape(copies, [count * size for count, size in pairs])


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        blocks = T.permute(T.reshape(x, (batch, *block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = T.permute(T.reshape(x, (batch, depth, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return T.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _require_blocks(x, blocksize, mode)
    batch, channels = x.shape[:2]
    rows, columns = (size // blocksize for size in x.shape[2:])
    blocks = T.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    blocks = T.permute(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return T.reshape(blocks, (batch, channels * blocksize**2, rows, columns))


def _require_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require_rank(x, 4, "the input")
    require_one_of("mode", mode, ("DCR", "CRD"))
    T.require(int(blocksize > 0), "blocksize must be positive", error=errors.InvalidGraph)
