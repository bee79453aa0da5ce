"""Small networks with an answer for every place in an image, with seeded random weights."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from recipes.inputs import (
    photos,
)
from recipes.registry import (
    Feeds,
    recipe,
)
from recipes.sources import (
    check_export,
    export,
)
from recipes.vision import (
    randomise,
)

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def normalised_conv(channels: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, out, 3, padding=1), nn.GroupNorm(8, out), nn.SiLU())


class UNet(nn.Module):
    """One level of a U-Net, which holds the levels below it."""

    def __init__(self, channels: int, width: int, *deeper: int) -> None:
        super().__init__()
        self.down = nn.Sequential(normalised_conv(channels, width), normalised_conv(width, width))
        self.inner = UNet(width, *deeper) if deeper else None
        if deeper:
            self.up = normalised_conv(width + deeper[0], width)

    def forward(self, x: torch.Tensor) -> Any:
        x = self.down(x)
        if self.inner is None:
            return x
        coarse = self.inner(nn.functional.max_pool2d(x, 2))
        fine = nn.functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        return self.up(torch.cat([x, fine], 1))


@recipe
def unet(path: Path) -> Feeds:
    """A U-Net of four levels with GroupNorm and bilinear upsampling; legacy exporter."""
    module = randomise(nn.Sequential(UNet(3, 16, 32, 64, 128), nn.Conv2d(16, 4, 1)), 64)
    export(
        module,
        path,
        {"image": photos(2, 64)},
        {"image": IMAGE_AXES},
        {"classes": IMAGE_AXES},
        dynamo=False,
    )
    return check_export(module, path, {"256x256": {"image": photos(1, 256)}})


def activated_conv(channels: int, out: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out), nn.SiLU())


class SplitStage(nn.Module):
    """Halves the resolution, then sends half of the channels through a residual block."""

    def __init__(self, channels: int, out: int) -> None:
        super().__init__()
        half = out // 2
        self.down = activated_conv(channels, out, stride=2)
        self.block = nn.Sequential(activated_conv(half, half), activated_conv(half, half))
        self.merge = activated_conv(3 * half, out, kernel=1)

    def forward(self, x: torch.Tensor) -> Any:
        kept, x = self.down(x).chunk(2, 1)
        return self.merge(torch.cat([kept, x, x + self.block(x)], 1))


class Detector(nn.Module):
    """The best 200 boxes of a grid with a stride of 16, and their scores for 20 classes."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            activated_conv(3, 16, stride=2),
            SplitStage(16, 32),
            SplitStage(32, 64),
            SplitStage(64, 128),
        )
        self.coarse = nn.Sequential(
            SplitStage(128, 256), nn.MaxPool2d(5, 1, 2), nn.Upsample(scale_factor=2)
        )
        self.head = nn.Sequential(activated_conv(384, 128), nn.Conv2d(128, 4 + 20, 1))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        fine = self.fine(image)
        grid = self.head(torch.cat([fine, self.coarse(fine)], 1))
        axes = [torch.arange(size).float() + 0.5 for size in grid.shape[2:]]
        centres = torch.stack(torch.meshgrid(*axes, indexing="ij"), 2).flatten(0, 1)
        cells = grid.flatten(2).transpose(1, 2).sigmoid()
        boxes = 16 * torch.cat([centres - 4 * cells[..., :2], centres + 4 * cells[..., 2:4]], 2)
        best = cells[..., 4:].amax(2).topk(200).indices[0]
        return boxes[:, best], cells[:, best, 4:].transpose(1, 2)


@recipe
def detector(path: Path) -> Feeds:
    """A YOLO-like net that ends in TopK and NonMaxSuppression; legacy exporter."""
    module, feed = randomise(Detector(), 320), {"image": photos(1, 320)}
    export(module, path, feed, {"image": {}}, {"boxes": {}, "scores": {}}, dynamo=False)
    feeds = check_export(module, path, {"320x320": feed})

    model = onnx.load(path)
    limits = {
        "most_boxes": np.int64(10),
        "most_overlap": np.float32(0.45),
        "least_score": np.float32(0.6),
    }
    for name, limit in limits.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array([limit]), name))
    model.graph.node.append(
        helper.make_node("NonMaxSuppression", ["boxes", "scores", *limits], ["kept"])
    )
    model.graph.output.append(
        helper.make_tensor_value_info("kept", onnx.TensorProto.INT64, ["count", 3])
    )
    onnx.save(model, path)
    return feeds
