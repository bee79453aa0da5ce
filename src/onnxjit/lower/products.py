"""Choosing and setting up the kernels of matrix products and attention."""

from onnxjit import dims
from onnxjit.dims import Index, Symbol
from onnxjit.fuse.attention import AttentionGroups
from onnxjit.fuse.graph import Demand, is_expression
from onnxjit.fuse.groups import Group
from onnxjit.jit import Target
from onnxjit.kernels import expr as E
from onnxjit.kernels.attention import Attention
from onnxjit.kernels.bfloat_attention import BfloatAttention
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.left_rows import Rows, run_of
from onnxjit.kernels.panels import Computed, Packed, Panels
from onnxjit.kernels.products import product_for
from onnxjit.kernels.routed_gemm import RoutedGemm
from onnxjit.kernels.tile import Tile
from onnxjit.lower.caches import with_caches
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.product_plans import Factors, plan_product
from onnxjit.lower.prologue import computed_rows, rounded_rows, stored_rows, suits_a_prologue
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.lower.weights import blocks_for_rounding, matrix_panels, product_with
from onnxjit.tensor import BF16, Tensor
from onnxjit.tensor.contraction import MatMul
from onnxjit.tensor.movement import Permute, View, base_of
from onnxjit.tuning.cpu import Choice


def lower_matmul(storage: Storage, choice: Choice, *, group: Group, target: Target) -> Launch:
    """In a routed product, the batch counts only the matrices on the right."""
    product = group.path[0]
    left, right, *routes = product.sources
    batch_shape = right.shape[:-2]
    row_shape = product.shape[0 if routes else len(batch_shape) : -1]
    batch, row = (
        dims.counter("batch", dims.product(batch_shape)),
        dims.counter("row", dims.product(row_shape)),
    )
    depth, column = dims.counter("depth", right.shape[-2]), dims.counter("column", right.shape[-1])
    matrix = dims.unflatten_index(batch, batch_shape)
    rows = (*(() if routes else matrix), *dims.unflatten_index(row, row_shape))
    tap, reader = dims.counter("tap", 1), storage.reader()

    def gemm(tile: Tile, source: Rows, panels: Panels) -> Gemm:
        first_route = [reader.load(r, storage.stored(r, Demand.DENSE), (0,)) for r in routes]
        at, loops = (*rows, column.entry), (batch, row, column)
        epilogue = lower_epilogue(storage, reader, group, at, loops, tile.lanes)
        plain = Gemm(tile, batch, tap, depth, source, panels, epilogue, choice)
        return plain.recast(RoutedGemm, routes=first_route[0]) if routes else plain

    if blocks := blocks_for_rounding(product, target):
        tile = Tile.fitting(target, blocks.format, column.extent, choice.vectors)
        source = rounded_rows(storage, reader, left, rows, depth, blocks.format.depth)
        return reader.launch(gemm(tile, source, Packed(blocks.slot(reader, tile.width))))
    tile = Tile.fitting(target, product_with(target, left, right), column.extent, choice.vectors)
    factors = Factors(left, right, depth.extent)
    plan = plan_product(tile, choice, factors, row.extent, is_batched=bool(batch_shape))
    tile, right = plan.tile, plan.weights
    if (routes or not batch_shape) and suits_a_prologue(storage, left):
        source = computed_rows(reader, left, rows, depth)
    else:
        source = stored_rows(storage, reader, left, (*rows, 0), run_of(row_shape))
    if right.is_fixed:
        panels = matrix_panels(reader, tile, right, row.extent, may_compress=plan.may_compress)
    else:
        panels = Computed(reader.read(right, (*matrix, depth.entry, column.entry)), tap, depth)
    kernel = gemm(tile, source, panels)
    return reader.launch(kernel if routes else plan.kernel(kernel, reader))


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
