"""Products of one input and several weights, such as attention's three, as one product."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.lower.quantized import as_quantized
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import MatMul
from onnxjit.tensor.movement import View
from onnxjit.tensor.pointwise import is_call
from onnxjit.tensor.traversal import evaluate_fixed, readers_in, rewrite, walk_block

_NARROW_COLUMNS = range(16, 257)


def gains_on_a_cpu(product: Tensor, readers: Sequence[Tensor]) -> bool:
    """A wide product is as fast alone, and none should give up its epilogue or its small codes."""
    weights = product.sources[1]
    is_narrow = dims.typical(weights.shape[1]) in _NARROW_COLUMNS
    is_bare = bool(readers) and all(isinstance(reader.op, View) for reader in readers)
    return is_narrow and is_bare and weights.dtype == T.F32 and not as_quantized(weights)


def merge_siblings(
    block: Block, gains: Callable[[Tensor, Sequence[Tensor]], bool] | None = None
) -> Block:
    """Each takes its bias along. Where more pointwise work follows, it is fused with later kernels.

    `gains` is asked about each product, and what reads it after its bias.
    """
    readers = readers_in(block)
    layers: defaultdict[Tensor, dict[Tensor, tuple[Tensor, Tensor | None]]] = defaultdict(dict)
    for product in filter(has_weights, walk_block(block)):
        end, *others = readers[product] or [product]
        is_private = not others and product not in block.results
        bias = _bias_of(end, product) if is_private else None
        end = product if bias is None else end
        if gains is None or gains(product, readers[end]):
            layers[product.sources[0]][end] = product, bias

    families = {end: family for family in layers.values() if len(family) > 1 for end in family}
    inputs: dict[Tensor, Tensor] = {}
    pieces: dict[Tensor, Tensor] = {}

    def rule(tensor: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
        if has_weights(tensor):
            inputs[tensor] = sources[0]
        if tensor in families and tensor not in pieces:
            family = families[tensor]
            x = inputs[family[tensor][0]]
            pieces.update(zip(family, _merged(x, list(family.values())), strict=True))
        return pieces.get(tensor)

    return rewrite(block, rule) if families else block


def has_weights(product: Tensor) -> bool:
    if not isinstance(product.op, MatMul) or product.is_fixed:
        return False
    return product.sources[1].is_fixed and product.sources[1].rank == 2


def _bias_of(total: Tensor, product: Tensor) -> Tensor | None:
    if not is_call(total, "add") or total.shape != product.shape:
        return None
    biases = (x for x in total.sources if x.is_fixed and x.shape == product.shape[-1:])
    return next(biases, None)


def _merged(x: Tensor, layers: Sequence[tuple[Tensor, Tensor | None]]) -> list[Tensor]:
    matrices = [evaluate_fixed(product.sources[1]) for product, _ in layers]
    whole = T.matmul(x, T.constant(np.concatenate(matrices, 1)))
    if any(bias is not None for _, bias in layers):
        biases = [
            -np.zeros_like(matrix[0]) if bias is None else evaluate_fixed(bias)
            for matrix, (_, bias) in zip(matrices, layers, strict=True)
        ]
        whole += T.constant(np.concatenate(biases))
    widths = [matrix.shape[1] for matrix in matrices]
    return [T.narrow(whole, -1, sum(widths[:n]), width) for n, width in enumerate(widths)]
