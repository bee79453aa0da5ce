"""The models of the GPU race. They are built from their configs, with seeded random weights."""

from pathlib import Path

import torch
import transformers
from torch import nn

NAMES = ("bert", "gpt2", "resnet50")
TOKENS = 128


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def build(name: str) -> FirstOutput:
    torch.manual_seed(0)
    if name == "resnet50":
        model = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        )
        return _calibrated(FirstOutput(model, "pixel_values"))
    if name == "bert":
        model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    return FirstOutput(model, "input_ids", "attention_mask").eval()


def feed(name: str, batch: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(batch)
    if name == "resnet50":
        return {"pixel_values": torch.randn(batch, 3, 224, 224, generator=generator)}
    ids = torch.randint(1000, 30000, (batch, TOKENS), generator=generator)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def export(name: str, path: Path) -> None:
    """With a dynamic batch and, for text, a dynamic length."""
    example = feed(name, 2)
    axes = {0: "batch"} if name == "resnet50" else {0: "batch", 1: "sequence"}
    with torch.no_grad():
        torch.onnx.export(
            build(name),
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*example, "output"], axes),
            opset_version=17,
            dynamo=False,
        )


def _calibrated(network: FirstOutput) -> FirstOutput:
    """Statistics from one batch keep activations near unit scale, as training would."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.2, 0.5)
            nn.init.normal_(layer.bias, 0.1, 0.2)
    with torch.no_grad():
        network.train()(*feed("resnet50", 4).values())
    return network.eval()
