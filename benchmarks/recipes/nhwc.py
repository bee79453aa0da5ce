"""A network as converters from TensorFlow leave it."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from recipes.inputs import (
    photos,
)
from recipes.registry import (
    SEED,
    Array,
    Feeds,
    recipe,
)


class NhwcGraph:
    """Builds a graph on NHWC activations, with a pair of Transposes around every Conv."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(SEED)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def constant(self, value: Array | float) -> str:
        name = f"const_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def random(self, scale: float, *shape: int) -> str:
        return self.constant(self.rng.normal(0, scale, shape))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def conv(
        self, x: str, fan_in: int, out: int, kernel: int = 1, stride: int = 1, group: int = 1
    ) -> str:
        """A convolution with TensorFlow's SAME padding; fan_in is channels per group."""
        weight = self.random((1.2 / fan_in) ** 0.5 / kernel, out, fan_in, kernel, kernel)
        before = (kernel - stride) // 2
        after = kernel - stride - before
        x = self.op(
            "Conv",
            self.op("Transpose", x, perm=[0, 3, 1, 2]),
            weight,
            kernel_shape=[kernel, kernel],
            strides=[stride, stride],
            pads=[before, before, after, after],
            group=group,
        )
        return self.op("Add", self.op("Transpose", x, perm=[0, 2, 3, 1]), self.random(0.3, out))

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, self.constant(0), self.constant(6))

    def squeeze_excite(self, x: str, channels: int) -> str:
        gate = self.op("ReduceMean", x, axes=[1, 2], keepdims=1)
        gate = self.op("Relu", self.conv(gate, channels, channels // 4))
        return self.op("Mul", x, self.op("Sigmoid", self.conv(gate, channels // 4, channels)))

    def block(self, x: str, channels: int, out: int, kernel: int, stride: int) -> str:
        """An inverted residual block; those with 5x5 kernels have squeeze-excite."""
        wide = 4 * channels
        y = self.relu6(self.conv(x, channels, wide))
        y = self.relu6(self.conv(y, 1, wide, kernel, stride, group=wide))
        if kernel == 5:
            y = self.squeeze_excite(y, wide)
        y = self.conv(y, wide, out)
        return self.op("Add", x, y) if stride == 1 and channels == out else y


@recipe
def nhwc_net(path: Path) -> Feeds:
    """A MobileNet-like net as tf2onnx emits it without its optimizer; seeded random weights."""
    graph, channels = NhwcGraph(), 16
    x = graph.relu6(graph.conv("image", 3, channels, kernel=3, stride=2))
    stages = [(24, 3, 2, 2), (40, 5, 2, 3), (80, 3, 2, 3), (112, 5, 1, 2), (160, 5, 2, 3)]
    for out, kernel, stride, blocks in stages:
        for index in range(blocks):
            x = graph.block(x, channels, out, kernel, stride if index == 0 else 1)
            channels = out
    x = graph.op("ReduceMean", graph.relu6(graph.conv(x, channels, 960)), axes=[1, 2], keepdims=0)
    x = graph.op("MatMul", x, graph.random(960**-0.5, 960, 1000))
    x = graph.op("Add", x, graph.random(0.1, 1000))
    graph.nodes.append(helper.make_node("Identity", [x], ["logits"]))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 224, 224, 3])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])
    proto = helper.make_graph(graph.nodes, "nhwc_net", [image], [logits], graph.weights)
    model = helper.make_model(proto, ir_version=8, opset_imports=[helper.make_opsetid("", 15)])
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
    return {"b1": {"image": np.ascontiguousarray(photos(1, 224).transpose(0, 2, 3, 1))}}
