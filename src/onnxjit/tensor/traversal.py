"""Walking, evaluating and rewriting graphs of tensors."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from onnxjit import dims, errors, limits
from onnxjit.dims import Size, Symbol
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.core import Constant, Evaluation, Tensor, node
from onnxjit.tensor.dtypes import Array
from onnxjit.tensor.scope import Block, Check, nested_scope

type Rule = Callable[[Tensor, Sequence[Tensor]], Tensor | None]
"""Given a tensor and its rewritten sources, returns its replacement, or None to keep it."""

_GROWTH_OF_WEIGHTS = 32
"""From two bits each to eight bytes."""
_PRODUCTS_PER_BYTE = 16_384
"""More than any product of two layers' weights takes, as when an adapter is merged."""


def walk(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all that they are made from, each after its sources."""
    order: dict[Tensor, None] = {}
    for root in roots:
        path = [(root, iter(root.sources))]
        while path:
            tensor, pending = path[-1]
            source = next((source for source in pending if source not in order), None)
            if source is None:
                order[tensor] = None
                path.pop()
            else:
                path.append((source, iter(source.sources)))
    return list(order)


def walk_block(block: Block) -> list[Tensor]:
    """As `walk`; each tensor also comes after whatever defines the symbols that it uses."""
    return walk((*block.parameters, *block.definers, *block.results))


def evaluate_fixed(tensor: Tensor) -> Array:
    """The value of a tensor that `is_fixed`."""
    require_computable(tensor)
    return evaluate(Block((), (tensor,), (), ()), [], {})[0]


def require_computable(tensor: Tensor) -> None:
    """Refuse a fixed tensor that would take too much memory or time."""
    parts = walk([tensor])
    stored = sum(part.op.array.nbytes for part in parts if isinstance(part.op, Constant))
    for part in parts:
        # NumPy refuses a shape whose other sizes are huge even if one is 0.
        nbytes = math.prod(dims.typical(n) or 1 for n in part.shape) * part.dtype.itemsize
        if nbytes > _GROWTH_OF_WEIGHTS * stored:
            limits.COMPUTED_BYTES.check(nbytes, part.origin)
        if isinstance(part.op, Contraction):
            products = dims.typical(part.size * part.op.terms(part.sources[1].shape))
            if products > _PRODUCTS_PER_BYTE * stored:
                limits.COMPUTED_PRODUCTS.check(products, part.origin)


def evaluate(block: Block, arguments: Sequence[Array], values: dict[Symbol, Size]) -> list[Array]:
    """Run a block in NumPy. `values` gives the symbols, and gains those that the block defines."""
    arrays: dict[Tensor, Any] = dict(zip(block.parameters, arguments, strict=True))
    order = walk_block(block)
    readers = Counter([*block.results, *(source for t in order for source in t.sources)])
    pending = _verify(block.checks, values)
    for tensor in order[len(arguments) :]:
        at, known = Evaluation(tensor.shape, tensor.dtype, values), len(values)
        with np.errstate(all="ignore"):
            arrays[tensor] = tensor.op.evaluate(at, *(arrays[s] for s in tensor.sources))
        if len(values) > known:
            pending = _verify(pending, values)
        readers.subtract(tensor.sources)
        for source in {source for source in tensor.sources if not readers[source]}:
            del arrays[source]
    return [np.asarray(arrays[result]) for result in block.results]


def _verify(checks: Sequence[Check], values: dict[Symbol, Size]) -> list[Check]:
    """Raise for a check that fails, and return those that cannot be decided yet."""
    outcomes = [(check, dims.substitute(check.condition, values)) for check in checks]
    for check, outcome in outcomes:
        if outcome == 0:
            parts = (p if isinstance(p, str) else dims.substitute(p, values) for p in check.message)
            raise (check.error or errors.Fail)("".join(map(str, parts)))
    return [check for check, outcome in outcomes if outcome != 1]


def readers_in(block: Block) -> defaultdict[Tensor, list[Tensor]]:
    """A tensor that reads another twice is listed twice."""
    readers: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in walk_block(block):
        for source in tensor.sources:
            readers[source].append(tensor)
    return readers


def rewrite(block: Block, rule: Rule) -> Block:
    """Rebuild a block, and the blocks inside it, replacing tensors as `rule` says."""
    with nested_scope() as scope:
        scope.checks = {check.condition: check for check in block.checks}
        new: dict[Tensor, Tensor] = {}
        for tensor in walk_block(block):
            scope.origin = tensor.origin
            sources = [new[source] for source in tensor.sources]
            replacement = rule(tensor, sources)
            new[tensor] = rebuild(tensor, sources, rule) if replacement is None else replacement
        return scope.block([new[p] for p in block.parameters], [new[r] for r in block.results])


def rebuild(tensor: Tensor, sources: Sequence[Tensor], rule: Rule) -> Tensor:
    """The same computation on other sources, with `rule` applied to the blocks inside it."""
    if not sources and not tensor.op.defines:
        return tensor
    op = tensor.op.with_blocks(lambda inner: rewrite(inner, rule))
    return node(op, sources, tensor.shape, tensor.dtype)
