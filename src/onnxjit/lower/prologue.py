"""The rows of a product: read where they lie, or computed by its own kernel as it needs them."""

from onnxjit import dims
from onnxjit.dims import Index, Size, Symbol
from onnxjit.fuse.graph import Demand
from onnxjit.kernels import expr as E
from onnxjit.kernels.left_rows import ComputedRows, Rows
from onnxjit.kernels.rounded import RoundedRows
from onnxjit.lower.reader import Reader
from onnxjit.lower.storage import Storage
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction

_DEPTHS = range(8, 4097)
"""Each thread keeps a block of rows."""


def suits_a_prologue(storage: Storage, x: Tensor) -> bool:
    """Whether it is pointwise work on rows in memory, which only one contraction wants."""
    contractions = [r for r in storage.graph.readers[x] if isinstance(r.op, Contraction)]
    is_short = isinstance(x.shape[-1], int) and x.shape[-1] in _DEPTHS
    if x.is_fixed or storage.holds(x) or len(contractions) > 1 or not is_short:
        return False
    _, (*_, depth), value = storage.element(x)
    assert isinstance(depth, Symbol)
    is_plain = all(
        isinstance(part, E.Apply | E.Load | E.Literal | E.Argument) for part in E.walk(value)
    )
    steps = {dims.stride_along(load.offset, depth) for load in E.loads(value)}
    return is_plain and steps - {0} == {1}


def computed_rows(reader: Reader, x: Tensor, row: Index, depth: Symbol) -> ComputedRows:
    element = reader.read(x, (*row, depth))
    main = max(E.loads(element), key=lambda load: _nbytes(reader, load))
    start = E.Load(main.dtype, main.slot, dims.substitute(main.offset, {depth: 0}))
    return ComputedRows(start, element=element, depth=depth)


def rounded_rows(
    storage: Storage, reader: Reader, x: Tensor, row: Index, depth: Symbol, block: int
) -> Rows:
    if suits_a_prologue(storage, x):
        rows = computed_rows(reader, x, row, depth)
        start, element = rows.start, rows.element
    else:
        placement = storage.stored(x, Demand.ROWS)
        start, element = (reader.load(x, placement, (*row, entry)) for entry in (0, depth))
    return RoundedRows(start, element=element, depth=depth, block=block)


def stored_rows(storage: Storage, reader: Reader, x: Tensor, start: Index, run: Size) -> Rows:
    return Rows(reader.load(x, storage.stored(x, Demand.ROWS), start), run)


def _nbytes(reader: Reader, load: E.Load) -> int:
    return dims.typical(reader.buffer(load.slot).nbytes)
