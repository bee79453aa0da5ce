"""Text encoders."""

from pathlib import Path

import transformers
from torch import nn

from recipes.inputs import (
    token_feed,
    token_feeds,
)
from recipes.registry import (
    Feeds,
    link_to,
    recipe,
)
from recipes.sources import (
    BATCH_SEQUENCE,
    FirstOutput,
    check_export,
    copy_from_hub,
    export,
)

MINILM = "Xenova/all-MiniLM-L6-v2"


def export_text_model(
    model: nn.Module,
    repo: str,
    path: Path,
    *shapes: tuple[int, int],
    dynamo: bool,
    token_types: bool = False,
) -> Feeds:
    """Export a text encoder with dynamic batch and sequence axes."""
    example = token_feed(repo, 2, 24, token_types=token_types)
    module = FirstOutput(model, list(example))
    inputs = dict.fromkeys(example, BATCH_SEQUENCE)
    outputs = {"last_hidden_state": BATCH_SEQUENCE}
    export(module, path, example, inputs, outputs, dynamo=dynamo)
    return check_export(module, path, token_feeds(repo, *shapes, token_types=token_types))


@recipe
def minilm(path: Path) -> Feeds:
    """all-MiniLM-L6-v2 sentence encoder, as published."""
    copy_from_hub(MINILM, "onnx/model.onnx", path)
    return token_feeds(MINILM, (1, 16), (1, 128), (16, 64), token_types=True)


@recipe
def minilm_sizes(path: Path) -> Feeds:
    link_to(minilm, path)
    return token_feeds(MINILM, (3, 37), (32, 32), (1, 512), token_types=True)


@recipe
def bert(path: Path) -> Feeds:
    """Pretrained BERT base; legacy exporter."""
    repo = "google-bert/bert-base-uncased"
    model = transformers.AutoModel.from_pretrained(repo, add_pooling_layer=False)
    return export_text_model(model, repo, path, (1, 128), dynamo=False, token_types=True)


@recipe
def distilbert(path: Path) -> Feeds:
    """Pretrained DistilBERT; legacy exporter."""
    repo = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModel.from_pretrained(repo)
    return export_text_model(model, repo, path, (1, 128), dynamo=False)


@recipe
def t5_encoder(path: Path) -> Feeds:
    """The pretrained encoder of T5 small, whose attention has a relative bias; dynamo exporter."""
    repo = "google-t5/t5-small"
    model = transformers.T5EncoderModel.from_pretrained(repo)
    return export_text_model(model, repo, path, (1, 128), dynamo=True)
