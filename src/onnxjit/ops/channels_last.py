"""The channels-last forms of operators that the standard defines only with channels first.

The optimizer moves nodes into this domain for the CPU. It has the opsets of the standard domain,
and no model that is written to a file contains it.
"""

from typing import Any

from onnxjit import tensor as T
from onnxjit.ops import registry
from onnxjit.ops.registry import CHANNELS_LAST, operator
from onnxjit.tensor import Tensor

LAYOUT_SENSITIVE = frozenset([
    "Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "AveragePool", "LpPool", "MaxPool",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "BatchNormalization",
    "InstanceNormalization", "GroupNormalization", "LRN", "DepthToSpace", "SpaceToDepth",
])  # fmt: skip


def _define(name: str) -> None:
    @operator(name, domain=CHANNELS_LAST)
    def channels_last(x: Tensor, *others: Tensor | None, opset: int, **attributes: Any) -> Tensor:
        definition = registry.find(registry.ONNX, name, opset)
        assert definition is not None
        context = definition.context(output_count=1, opset=opset)
        result = definition.function(T.move_axis(x, -1, 1), *others, **attributes, **context)
        return T.move_axis(result if isinstance(result, Tensor) else result[0], 1, -1)


for _name in LAYOUT_SENSITIVE:
    _define(_name)
