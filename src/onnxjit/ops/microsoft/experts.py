"""Mixtures of experts: each token goes through a few of many small networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.ops.activations import gelu, relu, swish
from onnxjit.ops.arguments import in_float32, require_one_of, require_rank, require_shape
from onnxjit.ops.matrices import transposed
from onnxjit.ops.microsoft.attention import refuse_features
from onnxjit.ops.microsoft.block_quantized import INT8_LEVEL, dequantize_rows, unpack_codes
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor
from onnxjit.tensor.routing import Routes

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": relu,
    "silu": swish,
    "gelu": partial(gelu, approximate="tanh"),
}
_INTERLEAVED, _CONCATENATED = 1, 2
"""How SwiGLU's gates and values lie in the rows of one matrix."""


class _Layer(NamedTuple):
    weights: Tensor
    """[experts, outputs, inputs]"""
    biases: Tensor | None


@dataclass(frozen=True)
class _Mixture:
    """The attributes that both operators have."""

    k: int = 1
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0
    swiglu_limit: float = math.inf
    swiglu_limit_after_activation: int = 0
    use_sparse_mixer: int = 0

    def run(
        self,
        x: Tensor,
        scores: Tensor,
        shares_of: Callable[[Tensor], Tensor],
        layers: tuple[_Layer, _Layer],
        *,
        may_round: bool = False,
    ) -> Tensor:
        """`shares_of` gives the weights of the experts that are chosen for each token."""
        refuse_features(
            use_sparse_mixer=self.use_sparse_mixer,
            swiglu_limit_after_activation=self.swiglu_limit_after_activation,
        )
        require_one_of("activation_type", self.activation_type, [*_ACTIVATIONS, "swiglu"])
        require_rank(x, 2, "the input", or_more=True)
        for layer in layers:
            require_rank(layer.weights, 3, "the experts' weights")
        (up, down), tokens = layers, dims.product(x.shape[:-1])
        experts = up.weights.shape[0]
        chosen = T.top_indices(require_shape(scores, (tokens, experts), "router_probs"), self.k)
        routes = Routes(chosen, experts)

        def through(layer: _Layer, sent: Tensor) -> Tensor:
            weights = transposed(layer.weights)
            return routes.multiply(sent, weights, layer.biases, may_round=may_round)

        sent = routes.send(T.reshape(x, (tokens, x.shape[-1])))
        if self.activation_type == "swiglu":
            hidden = self._swiglu(through(self._gates_first(up), sent))
        else:
            hidden = _ACTIVATIONS[self.activation_type](through(up, sent))
        answers = routes.bring_back(through(down, hidden))
        return T.reshape(T.reduce("add", answers * T.unsqueeze(shares_of(chosen), 2), [1]), x.shape)

    def _gates_first(self, layer: _Layer) -> _Layer:
        require_one_of("swiglu_fusion", self.swiglu_fusion, (_INTERLEAVED, _CONCATENATED))
        if self.swiglu_fusion == _CONCATENATED:
            return layer

        def sorted_outputs(x: Tensor) -> Tensor:
            pairs = T.reshape(x, (x.shape[0], x.shape[1] // 2, 2, *x.shape[2:]))
            return T.reshape(T.move_axis(pairs, 2, 1), x.shape)

        biases = None if layer.biases is None else sorted_outputs(layer.biases)
        return _Layer(sorted_outputs(layer.weights), biases)

    def _swiglu(self, both: Tensor) -> Tensor:
        width, limit = both.shape[1] // 2, self.swiglu_limit
        gate, value = (T.narrow(both, 1, start, width) for start in (0, width))
        if limit < math.inf:
            gate, value = T.minimum(gate, limit), T.clip(value, -limit, limit)
        return swish(gate, alpha=self.activation_alpha) * (value + self.activation_beta)


@operator("MoE", domain=MICROSOFT)
@in_float32
def mixture_of_experts(
    x: Tensor,
    scores: Tensor,
    up: Tensor,
    up_biases: Tensor | None,
    down: Tensor,
    down_biases: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_biases: Tensor | None = None,
    *,
    normalize_routing_weights: int = 0,
    **attributes: Any,
) -> Tensor:
    refuse_features(fc3_experts_weights=fc3)

    def shares_of(chosen: Tensor) -> Tensor:
        if normalize_routing_weights:
            return T.softmax(_picked(scores, chosen), 1)
        return _picked(T.softmax(scores, 1), chosen)

    layers = _Layer(up, up_biases), _Layer(down, down_biases)
    return _Mixture(**attributes).run(x, scores, shares_of, layers)


@operator("QMoE", domain=MICROSOFT)
@in_float32
def quantized_mixture_of_experts(
    x: Tensor,
    scores: Tensor,
    up: Tensor,
    up_scales: Tensor,
    up_biases: Tensor | None,
    down: Tensor,
    down_scales: Tensor,
    down_biases: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_biases: Tensor | None = None,
    up_zero_points: Tensor | None = None,
    down_zero_points: Tensor | None = None,
    fc3_zero_points: Tensor | None = None,
    shares: Tensor | None = None,
    *scales_of_small_floats: Tensor | None,
    quant_type: str = "int",
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    normalize_routing_weights: int = 0,
    **attributes: Any,
) -> Tensor:
    """As on ONNX Runtime's CPU, shares that come from the scores are always normalized."""
    refuse_features(
        fc3_experts_weights=fc3,
        weights_prepacked=weights_prepacked == 1,
        **{f"quant_type {quant_type!r}": quant_type != "int"},
    )

    def shares_of(chosen: Tensor) -> Tensor:
        if shares is None:
            return T.softmax(_picked(scores, chosen), 1)
        picked = _picked(require_shape(shares, scores.shape, "router_weights"), chosen)
        total = T.reduce("add", picked, [1])
        return (
            T.where(T.equal(total, 0), 0, picked / total) if normalize_routing_weights else picked
        )

    def dequantized(
        packed: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int
    ) -> Tensor:
        require_rank(packed, 3, "the experts' weights")
        bits = bits or expert_weight_bits
        depth = T.static_size(packed.shape[2] * 8 // max(bits, 1), "the experts' width")
        block = block_size if scales.rank == 3 and block_size > 0 else depth
        if zero_points is not None and zero_points.rank == 2:
            zero_points = unpack_codes(zero_points, bits, packed.shape[1])
            zero_points = T.unsqueeze(zero_points, 2)
        return dequantize_rows(packed, scales, zero_points, packed.shape[:2], depth, bits, block)

    layers = (
        _Layer(dequantized(up, up_scales, up_zero_points, fc1_expert_weight_bits), up_biases),
        _Layer(
            dequantized(down, down_scales, down_zero_points, fc2_expert_weight_bits), down_biases
        ),
    )
    may_round = accuracy_level == INT8_LEVEL
    return _Mixture(**attributes).run(x, scores, shares_of, layers, may_round=may_round)


def _picked(x: Tensor, chosen: Tensor) -> Tensor:
    return T.gather(x, chosen.shape, [0, chosen])
