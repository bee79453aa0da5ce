"""The innermost loop of a product that skips the zeros in its rows.

Each row has zeros of its own, so a tile is one row, and loads a weight for every multiply-add. That
is nearly as fast as a dense tile while the slab of weights lies in the L1 cache. The terms that are
left are added in the usual order, so with finite weights the sums are the usual ones.
"""

from dataclasses import dataclass
from functools import cache

from onnxjit import jit as k
from onnxjit.kernels.products import Product
from onnxjit.kernels.tile import CACHE_LINE, STREAMS, Ahead, Operands, Tile

_SLAB_BYTES = 24 << 10
_DEPTHS = range(64, 23, -1)
"""A row's piece of a slab is described by one word of bits. Shorter ones are not worth starting."""
_VECTORS = range(5, 11)
"""With fewer sums, each multiply-add waits for the one before. More gain nothing."""
_LEAST_SHARE_TO_FETCH = 1 / 4
"""A lone row with fewer terms needs too few of the weights for all to be prefetched."""


@dataclass(frozen=True)
class Sparse(Product):
    slab_depth: int

    @staticmethod
    def tile_for(target: k.Target, depth: int, columns: int) -> Tile | None:
        """The fastest whose slabs divide the depth."""
        tiles = []
        for vectors in (n for n in _VECTORS if (n - 1) * target.lanes < columns):
            most = _SLAB_BYTES // (vectors * target.vector_bytes)
            slab = next((n for n in _DEPTHS if n <= most and depth % n == 0), None)
            tiles += [Tile(target, Sparse(k.F32, slab), vectors)] if slab else []
        return min(tiles, key=lambda tile: sparse_cost(tile, columns), default=None)


def slab_depth(tile: Tile) -> int:
    assert isinstance(tile.product, Sparse)
    return tile.product.slab_depth


def sparse_cost(tile: Tile, columns: int, share: float = 1 / 2) -> float:
    """As `Tile.cost`, if this share of the terms is left."""
    term_cycles, piece_cycles = max(4, 0.57 * (tile.vectors + 1)), 24 + 2 * tile.vectors
    cycles = term_cycles * share + piece_cycles / slab_depth(tile)
    return -(-columns // tile.width) * cycles * 2 * tile.lanes


def multiply_sparse(
    tile: Tile, operands: Operands, slab: k.Pointer, depth: k.Integer, ahead: Ahead, gap: int = 0
) -> None:
    """Use each row from `depth` on. `ahead` moves on with each row.

    With a `gap`, it is the first of several places that far apart, fetched between the terms.
    """
    height, rows, sums, _, adds, *_ = operands
    k.call(_routine(tile, gap), height, rows, depth, slab, sums, k.as_value(adds).to(k.I64), *ahead)


@cache
def _routine(tile: Tile, gap: int) -> k.Routine:
    piece = k.Lanes(0, slab_depth(tile))
    vectors = [k.Lanes(number * tile.lanes, tile.lanes) for number in range(tile.vectors)]

    def body(
        height: k.Value,
        rows: k.Pointer,
        depth: k.Value,
        slab: k.Pointer,
        sums: k.Pointer,
        adds: k.Value,
        ahead: k.Pointer,
        row_bytes: k.Value,
    ) -> None:
        def nonzero(row: k.Integer) -> k.Value:
            return k.lane_bits((rows.pointer_at(row, k.F32) + depth)[piece].ne(0))

        # The end of a row's loop is mispredicted, so the next row's bits should be ready by then.
        upcoming = k.Variable(nonzero(0))
        for row in k.loop(height):
            left, upcoming.value = k.Variable(upcoming.value), nonzero(row + 1)
            factors, stored = rows.pointer_at(row, k.F32) + depth, sums + row * tile.width
            totals = [k.Variable(k.literal(0, k.F32, tile.lanes)) for _ in vectors]
            with k.when(adds.ne(0)):
                for total, lanes in zip(totals, vectors, strict=True):
                    total.value = stored[lanes]
            fetched = k.Variable(row * row_bytes)
            for line in () if gap else k.loop(fetched.value, (row + 1) * row_bytes, CACHE_LINE):
                (ahead + line).prefetch()
            with k.when(left.value.ne(0)):
                pace = _pace(tile, left.value, row_bytes) if gap else 0
                with k.forever() as leave_if:
                    for stream in range(STREAMS if gap else 0):
                        (ahead + fetched.value + stream * gap).prefetch()
                    fetched.value += pace
                    term = k.lowest_bit(left.value)
                    factor, weights = factors[term], (slab + term * tile.width).in_register()
                    for total, lanes in zip(totals, vectors, strict=True):
                        total.value = k.fma(factor, weights[lanes], total.value)
                    left.value &= left.value - 1
                    leave_if(left.value.eq(0))
            for total, lanes in zip(totals, vectors, strict=True):
                stored[lanes] = total.value

    words, floats, data = k.PointerTo(k.I64), k.PointerTo(k.F32), k.PointerTo(k.U8)
    parameters = [k.I64, words, k.I64, floats, floats, k.I64, data, k.I64]
    return k.define("sparse", tile.target, parameters, body)  # type: ignore[arg-type]


def _pace(tile: Tile, bits: k.Value, row_bytes: k.Value) -> k.Value:
    """How many bytes each stream moves on with each of a row's terms."""
    pace = k.as_value(k.ceildiv(row_bytes, k.intrinsic("ctpop", bits)))
    return k.select(pace > int(tile.step_bytes / STREAMS / _LEAST_SHARE_TO_FETCH), 0, pace)
