"""Setting up the kernel of attention."""

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.attention import AttentionGroups
from onnxjit.fuse.graph import Demand, is_expression
from onnxjit.fuse.groups import Group
from onnxjit.jit import Target
from onnxjit.kernels import expr as E
from onnxjit.kernels.attention import Attention
from onnxjit.kernels.bfloat_attention import BfloatAttention
from onnxjit.kernels.products import product_for
from onnxjit.kernels.tile import Tile
from onnxjit.lower.caches import with_caches
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.tensor import BF16, Tensor
from onnxjit.tensor.contraction import MatMul
from onnxjit.tensor.movement import Permute, View, base_of
from onnxjit.tuning.cpu import Choice


def lower_attention(
    storage: Storage, choice: Choice, *, group: Group, parts: AttentionGroups, target: Target
) -> Launch:
    scorer, weights, mixer = parts.scores.path[0], parts.weights.root, group.path[0]
    (queries, keys), values = scorer.sources, mixer.sources[1]
    head = dims.counter("head", dims.product(weights.shape[:-2]))
    row, key = dims.counter("row", weights.shape[-2]), dims.counter("key", weights.shape[-1])
    depth, column = dims.counter("depth", keys.shape[-2]), dims.counter("column", values.shape[-1])
    heads = dims.unflatten_index(head, weights.shape[:-2])
    counters = zip(dims.counters(weights.shape), heads, strict=False)
    renamed = {counter: entry for counter, entry in counters if isinstance(counter, Symbol)}
    score_heads = tuple(dims.substitute(entry, renamed) for entry in parts.read[:-2])
    rounds = target.has_fast_bfloats and scorer.op == mixer.op == MatMul(may_round=True)
    product = product_for(BF16 if rounds else mixer.dtype)
    score_tile = Tile.fitting(target, product, key.extent, choice.vectors or 2)
    value_tile = Tile.fitting(target, product, column.extent)

    _lay_biases_along_keys(storage, weights)
    reader = storage.reader()
    start = reader.load(queries, storage.stored(queries, Demand.ROWS), (*score_heads, row.entry, 0))
    score = reader.given[scorer] = E.Given(scorer.dtype, "score", (head, row, key))
    loops = tuple(loop for loop in (head, row, key) if loop.extent != 1)
    kernel = (BfloatAttention if rounds else Attention)(
        score_tile,
        value_tile,
        head,
        depth,
        key,
        start,
        reader.read(keys, _matrix_index(keys, score_heads, depth, key)),
        score,
        reader.read(weights, (*heads, row.entry, key), loops),
        reader.read(values, _matrix_index(values, heads, key, column)),
        lower_epilogue(
            storage,
            reader,
            group,
            (*heads, row.entry, column.entry),
            (head, row, column),
            value_tile.lanes,
        ),
        choice,
    )
    return reader.launch(with_caches(storage, reader, kernel))


def _lay_biases_along_keys(storage: Storage, weights: Tensor) -> None:
    """A bias by relative position is looked up with its heads last. All layers share the copy."""
    terms = [weights]
    for term in terms:
        op, is_stored = term.op, storage.holds(term) or base_of(term) in storage.graph.weights
        is_crosswise = isinstance(op, Permute) and op.order[-1] != term.rank - 1
        if is_stored and is_crosswise and term.shape[-2:] == weights.shape[-2:]:
            storage.stored(term, Demand.DENSE)
        elif isinstance(op, View) or (is_expression(term) and not is_stored):
            terms += [source for source in term.sources if source not in terms]


def _matrix_index(matrices: Tensor, batch: Index, row: Symbol, column: Symbol) -> Index:
    return (*(batch if matrices.rank > 2 else ()), row.entry, column.entry)
