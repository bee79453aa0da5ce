"""Image classifiers, encoders and text readers."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from recipes.inputs import (
    photos,
    printed_page,
)
from recipes.registry import (
    SEED,
    Feeds,
    link_to,
    recipe,
)
from recipes.sources import (
    BATCH,
    FirstOutput,
    check_export,
    copy_from_wheel,
    export,
)

RAPIDOCR_WHEEL = "rapidocr==3.10.0"


def export_image_model(
    model: nn.Module, path: Path, size: int, *batches: int, dynamo: bool, output: str = "logits"
) -> Feeds:
    """Export a transformers vision model with a dynamic batch axis."""
    module = FirstOutput(model, ["pixel_values"])
    example = {"pixel_values": photos(2, size)}
    export(module, path, example, {"pixel_values": BATCH}, {output: BATCH}, dynamo=dynamo)
    feeds = {f"b{batch}": {"pixel_values": photos(batch, size)} for batch in batches}
    return check_export(module, path, feeds)


def randomise(model: nn.Module, size: int) -> nn.Module:
    """Give a vision model random weights that keep its activations near unit scale.

    Weights are scaled by fan-in, no bias is zero, and batch normalisation takes its
    statistics from photographs, as it would in training.
    """
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(layer.weight, 0.5, 1.0)
        else:
            continue
        if layer.bias is not None:
            nn.init.normal_(layer.bias, 0.1, 0.2)
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.momentum = None
            layer.train()
    with torch.no_grad():
        model(torch.tensor(photos(16, size, SEED + 1)))
    return model.eval()


@recipe
def resnet50(path: Path) -> Feeds:
    """Pretrained ResNet-50; legacy exporter."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export_image_model(model, path, 224, 1, 8, dynamo=False)


@recipe
def mobilenetv2(path: Path) -> Feeds:
    """MobileNetV2 1.0 from its config, with seeded random weights; dynamo exporter."""
    config = transformers.MobileNetV2Config()
    config.num_labels = 1001
    model = randomise(transformers.MobileNetV2ForImageClassification(config), 224)
    return export_image_model(model, path, 224, 1, dynamo=True)


@recipe
def mobilenetv2_sizes(path: Path) -> Feeds:
    link_to(mobilenetv2, path)
    return {"b32": {"pixel_values": photos(32, 224)}}


@recipe
def vit(path: Path) -> Feeds:
    """Pretrained DINOv2 small at 224x224; dynamo exporter."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return export_image_model(model, path, 224, 1, dynamo=True, output="last_hidden_state")


@recipe
def ocr_det(path: Path) -> Feeds:
    """PP-OCRv6 small text detector, as RapidOCR ships it."""
    copy_from_wheel(RAPIDOCR_WHEEL, "rapidocr/models/PP-OCRv6_det_small.onnx", path)
    return {"480x640": {"x": printed_page(480, 640, 22)}}


@recipe
def ocr_det_sizes(path: Path) -> Feeds:
    link_to(ocr_det, path)
    return {"352x736": {"x": printed_page(352, 736, 22)}}


@recipe
def ocr_rec(path: Path) -> Feeds:
    """PP-OCRv6 small text recogniser, as RapidOCR ships it."""
    copy_from_wheel(RAPIDOCR_WHEEL, "rapidocr/models/PP-OCRv6_rec_small.onnx", path)
    return {"48x320": {"x": printed_page(48, 320, 32)}}


def export_random_classifier(config: Any, path: Path, *, dynamo: bool) -> Feeds:
    config.num_labels = 1000
    model = transformers.AutoModelForImageClassification.from_config(config)
    return export_image_model(randomise(model, 224), path, 224, 1, dynamo=dynamo)


@recipe
def resnet18(path: Path) -> Feeds:
    """ResNet-18 with seeded random weights; legacy exporter."""
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )
    return export_random_classifier(config, path, dynamo=False)


@recipe
def convnext(path: Path) -> Feeds:
    """ConvNeXt tiny with seeded random weights; legacy exporter."""
    config = transformers.ConvNextConfig(layer_scale_init_value=0.3)
    return export_random_classifier(config, path, dynamo=False)


@recipe
def efficientnet(path: Path) -> Feeds:
    """EfficientNet-B0 with seeded random weights; legacy exporter."""
    config = transformers.EfficientNetConfig(
        image_size=224, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    )
    return export_random_classifier(config, path, dynamo=False)


@recipe
def swin(path: Path) -> Feeds:
    """Swin tiny with seeded random weights; legacy exporter."""
    return export_random_classifier(transformers.SwinConfig(), path, dynamo=False)
