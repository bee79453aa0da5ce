"""Sums of products: matrix multiplication and convolution."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxjit import dims, errors
from onnxjit.dims import Index, Shape, Size
from onnxjit.tensor.core import Evaluation, Primitive, Tensor, constant, node
from onnxjit.tensor.dtypes import F64, I32, Array, is_float, is_integer
from onnxjit.tensor.indexing import bounded
from onnxjit.tensor.movement import (
    broadcast_shapes,
    expand,
    full,
    pad,
    remap,
    reshape,
    squeeze,
    unsqueeze,
)
from onnxjit.tensor.pointwise import cast
from onnxjit.tensor.scope import require, require_equal


class Contraction(Primitive):
    """The operands have the result's dtype, until lowering gives them narrower ones."""

    def terms(self, right: Shape) -> Size:
        """In each sum, given the second operand's shape."""
        raise NotImplementedError


@dataclass(frozen=True)
class MatMul(Contraction):
    """[..., K] by [K, N], or [*batch, M, K] by [*batch, K, N]."""

    may_round: bool = False
    """Whether a kernel may round: rows to 8 bits, block by block, or attention's to bfloat16."""

    def terms(self, right: Shape) -> Size:
        return right[-2]

    def evaluate(self, at: Evaluation, /, left: Array, right: Array) -> Array:
        wide = F64 if is_float(at.dtype) else at.dtype
        return np.asarray(left.astype(wide) @ right.astype(wide)).astype(at.dtype)


@dataclass(frozen=True)
class RoutedMatMul(Contraction):
    """[M, K] by [G, K, N]. The third source has `Bounded` indices: the matrix of each row."""

    may_round: bool
    """As for `MatMul`."""

    def terms(self, right: Shape) -> Size:
        return right[-2]

    def evaluate(self, at: Evaluation, /, left: Array, right: Array, routes: Array) -> Array:
        result = np.empty(at.shape, at.dtype)
        for route in np.unique(routes):
            result[routes == route] = MatMul().evaluate(at, left[routes == route], right[route])
        return result


@dataclass(frozen=True)
class Conv(Contraction):
    """[N, *space, C] by [*kernel, C / groups, M]. The third source is the padding's value."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[Size, ...]
    after: tuple[Size, ...]
    groups: int

    def sizes(self) -> Sequence[Size]:
        return (*self.before, *self.after)

    def terms(self, right: Shape) -> Size:
        return dims.product(right[:-1])

    def source_pixel(self, pixel: Sequence[Size], tap: Sequence[Size]) -> tuple[Size, ...]:
        axes = zip(pixel, self.strides, tap, self.dilations, self.before, strict=True)
        return tuple(at * stride + step * gap - shift for at, stride, step, gap, shift in axes)

    def patches(self, shape: Shape, x: Tensor, weights: Tensor, fill: Tensor) -> Tensor:
        """What the filters meet at each pixel of a result of `shape`: [N, *space, *kernel, C]."""
        padded = pad(x, [0, *self.before, 0], [0, *self.after, 0], fill)

        def read(index: Index) -> Index:
            place = self.source_pixel(index[1 : x.rank - 1], index[x.rank - 1 : -1])
            return index[0], *map(operator.add, place, self.before, strict=True), index[-1]

        return remap(padded, (*shape[:-1], *weights.shape[:-2], x.shape[-1]), read)

    def evaluate(self, at: Evaluation, /, x: Array, weights: Array, fill: Array) -> Array:
        wide = F64 if is_float(at.dtype) else at.dtype
        *kernel, depth, _ = weights.shape
        space, before, after = at.shape[1:-1], map(at.size, self.before), map(at.size, self.after)
        amounts = [(0, 0), *zip(before, after, strict=True), (0, 0)]
        padded = np.pad(x.astype(wide), amounts, constant_values=fill.astype(wide))
        total = np.zeros((*at.shape[:-1], self.groups, at.shape[-1] // self.groups), wide)
        for tap in np.ndindex(*kernel):
            axes = zip(tap, self.dilations, space, self.strides, strict=True)
            window = padded[:, *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes)]
            grouped = window.reshape(*window.shape[:-1], self.groups, depth)
            matrix = weights[tap].astype(wide).reshape(depth, *total.shape[-2:])
            total += np.einsum("...gc,cgm->...gm", grouped, matrix, optimize=True)
        return total.reshape(at.shape).astype(at.dtype)


def matmul(left: Tensor, right: Tensor, *, may_round: bool = False) -> Tensor:
    """As `numpy.matmul`."""
    _require_one_dtype(left, right)
    require(int(left.rank > 0 and right.rank > 0), "cannot multiply a scalar as a matrix")
    if right.rank == 1:
        return squeeze(matmul(left, unsqueeze(right, 1)), -1)
    if left.rank == 1:
        return squeeze(matmul(unsqueeze(left, 0), right), -2)
    fits = dims.equal(left.shape[-1], right.shape[-2])
    require(fits, "cannot multiply ", left.shape, " by ", right.shape)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if 0 in (*shape, left.shape[-1], right.shape[-2]):
        return full(shape, 0, left.dtype)
    left = expand(left, (*batch, left.shape[-2], right.shape[-2]))
    if all(size == 1 for size in right.shape[:-2]):
        right = reshape(right, right.shape[-2:])
    else:
        right = expand(right, (*batch, *right.shape[-2:]))
    return _contract(MatMul(may_round), [left, right], shape)


def routed_matmul(left: Tensor, right: Tensor, routes: Tensor, *, may_round: bool) -> Tensor:
    """See `RoutedMatMul`. It is fast if rows with one route are neighbours."""
    _require_one_dtype(left, right)
    (rows, depth), (matrices, wanted, columns) = left.shape, right.shape
    require(dims.equal(depth, wanted), "cannot multiply ", left.shape, " by ", right.shape)
    if 0 in (*left.shape, *right.shape):
        return full((rows, columns), 0, left.dtype)
    sources = [expand(left, (rows, wanted)), right, bounded(routes, matrices)]
    return _contract(RoutedMatMul(may_round), sources, (rows, columns))


def window_count(size: Size, kernel: Size, stride: int, dilation: int) -> Size:
    """How many windows fit along an axis whose `size` includes its padding."""
    require(dims.at_most(1, kernel), "a window cannot be empty")
    span = (kernel - 1) * dilation + 1
    fits = dims.at_most(span - stride, size)
    require(fits, "a window of ", span, " does not fit in ", size, error=errors.InvalidArgument)
    return dims.floordiv(size - span, stride) + 1


def convolve(
    x: Tensor,
    weights: Tensor,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int = 1,
) -> Tensor:
    """Channels last: `x` [N, *space, C] and `weights` [*kernel, C / groups, M] give [N, *, M].

    `before` and `after` are the amounts of zero padding along each axis of space.
    """
    _require_one_dtype(x, weights)
    ranks = {x.rank - 2, weights.rank - 2, *map(len, (strides, dilations, before, after))}
    require(
        int(len(ranks) == 1), "the input, weights and attributes differ in their number of axes"
    )
    require(
        int(min(groups, *strides, *dilations) > 0), "groups, strides and dilations must be positive"
    )
    *kernel, depth, filters = weights.shape
    require_equal(x.shape[-1], depth * groups, "the channels of the input and of the weights")
    require(dims.equal(filters % groups, 0), filters, f" filters do not make {groups} groups")
    for amount in (*before, *after):
        require(dims.at_most(0, amount), "padding cannot be negative, but is ", amount)
    padded = map(sum, zip(before, x.shape[1:-1], after, strict=True))
    space = map(window_count, padded, kernel, strides, dilations, strict=True)
    shape = (x.shape[0], *space, filters)
    if 0 in (*shape, *weights.shape):
        return full(shape, 0, x.dtype)
    x = expand(x, (*x.shape[:-1], depth * groups))
    op = Conv(tuple(strides), tuple(dilations), tuple(before), tuple(after), groups)
    return _contract(op, [x, weights, constant(0, x.dtype)], shape)


def _contract(op: Contraction, sources: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """Narrow integers are summed in int32, and wrap around to the same result afterwards."""
    dtype = sources[0].dtype
    summed = I32 if is_integer(dtype) and dtype.itemsize < I32.itemsize else dtype
    widened = [cast(x, summed) if x.dtype == dtype else x for x in sources]
    return cast(node(op, widened, shape, summed), dtype)


def _require_one_dtype(left: Tensor, right: Tensor) -> None:
    message = f"cannot multiply {left.dtype} by {right.dtype}"
    are_numbers = is_float(left.dtype) or is_integer(left.dtype)
    require(int(left.dtype == right.dtype and are_numbers), message, error=errors.InvalidGraph)
