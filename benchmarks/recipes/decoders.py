"""Decoders, which generate a token at a time."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from recipes.inputs import (
    TEXT,
    WHISPER,
    whisper_features,
)
from recipes.registry import (
    Feed,
    Feeds,
    link_to,
    recipe,
)
from recipes.sources import (
    BATCH,
    BATCH_SEQUENCE,
    check_export,
    export,
    tensors,
)


class CachedDecoder(nn.Module):
    """A causal language model whose key/value cache is flat inputs and outputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        pairs = list(zip(past[::2], past[1::2], strict=True))
        cache: Any = transformers.DynamicCache(pairs)
        for layer, (keys, values) in zip(cache.layers, pairs, strict=True):
            # The constructor concatenates onto an empty tensor; keep that out of the graph.
            layer.keys, layer.values = keys, values
        logits = self.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


class DecoderSteps:
    """A causal language model, and its feeds for any stretch of TEXT."""

    def __init__(self, repo: str) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
        self.module, config = CachedDecoder(model).eval(), model.config
        tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
        self.ids = np.tile(np.array([tokenizer(TEXT)["input_ids"]], np.int64), 3)
        layers = range(config.num_hidden_layers)
        self.slots = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        head_size = config.hidden_size // config.num_attention_heads
        self.no_past = np.zeros((1, heads, 0, head_size), np.float32)

    def feed(self, start: int, stop: int) -> Feed:
        past = [self.no_past] * len(self.slots)
        if start:
            with torch.no_grad():
                past = [t.numpy() for t in self.module(*tensors(self.feed(0, start)))[1:]]
        return {
            "input_ids": self.ids[:, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop, dtype=np.int64)[None],
            **{f"past_key_values.{slot}": t for slot, t in zip(self.slots, past, strict=True)},
        }


def export_decoder(repo: str, path: Path, *, dynamo: bool) -> Feeds:
    """Export a causal language model; feeds prefill 64 tokens, and decode 1 after 128."""
    steps = DecoderSteps(repo)
    inputs = {
        "input_ids": BATCH_SEQUENCE,
        "attention_mask": {0: "batch", 1: "total_sequence"},
        "position_ids": BATCH_SEQUENCE,
        **{f"past_key_values.{slot}": {0: "batch", 2: "past_sequence"} for slot in steps.slots},
    }
    outputs = {
        "logits": BATCH_SEQUENCE,
        **{f"present.{slot}": {0: "batch", 2: "total_sequence"} for slot in steps.slots},
    }
    example = {name: value.repeat(2, axis=0) for name, value in steps.feed(7, 12).items()}
    export(steps.module, path, example, inputs, outputs, dynamo=dynamo)
    feeds = {"prefill64": steps.feed(0, 64), "decode128": steps.feed(128, 129)}
    return check_export(steps.module, path, feeds)


@recipe
def gpt2(path: Path) -> Feeds:
    """Pretrained DistilGPT2 with its key/value cache as inputs and outputs; dynamo exporter."""
    return export_decoder("distilbert/distilgpt2", path, dynamo=True)


@recipe
def gpt2_sizes(path: Path) -> Feeds:
    link_to(gpt2, path)
    steps = DecoderSteps("distilbert/distilgpt2")
    return {f"decode{past}": steps.feed(past, past + 1) for past in (7, 512)}


class LastLogits(nn.Module):
    """Whisper's decoder without a cache: the logits of the token that follows the given ones."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(self, ids: torch.Tensor, audio: torch.Tensor) -> Any:
        states = self.decoder(input_ids=ids, encoder_hidden_states=audio, use_cache=False)[0]
        return self.head(states[:, -1])


@recipe
def whisper_decoder(path: Path) -> Feeds:
    """The pretrained decoder of Whisper tiny, attending to 1500 frames; dynamo exporter."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
    with torch.no_grad():
        audio = model.model.encoder(torch.tensor(whisper_features()))[0].numpy()
    ids = transformers.AutoTokenizer.from_pretrained(WHISPER)(TEXT)["input_ids"][:8]
    feed = {"input_ids": np.array([ids], np.int64), "encoder_hidden_states": audio}
    example = {name: value.repeat(2, axis=0) for name, value in feed.items()}
    module, inputs = (
        LastLogits(model),
        {"input_ids": BATCH_SEQUENCE, "encoder_hidden_states": BATCH},
    )
    export(module, path, example, inputs, {"logits": BATCH}, dynamo=True)
    return check_export(module, path, {"tokens8": feed})
