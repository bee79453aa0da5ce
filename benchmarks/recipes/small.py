"""Recurrent networks and other models that take milliseconds or less."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import datasets, preprocessing
from torch import nn

from recipes.encoders import (
    MINILM,
)
from recipes.inputs import (
    SAMPLE_RATE,
    TEXT,
    speech,
    table_rows,
    token_feeds,
)
from recipes.registry import (
    Feeds,
    load,
    recipe,
)
from recipes.sources import (
    BATCH,
    BATCH_SEQUENCE,
    check_export,
    copy_from_wheel,
    export,
)

MAGIKA_WHEEL = "magika==1.0.3"

SILERO_WHEEL = "silero-vad==6.3"


class Tagger(nn.Module):
    """Embedding, a recurrent network, and a linear layer on every step."""

    def __init__(self, vocabulary: int, recurrent: nn.RNNBase, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, recurrent.input_size)
        self.recurrent = recurrent
        self.head = nn.Linear(recurrent.hidden_size * (1 + recurrent.bidirectional), tags)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.head(self.recurrent(self.embedding(ids))[0])


def export_tagger(recurrent: nn.RNNBase, path: Path, *shapes: tuple[int, int]) -> Feeds:
    """Export a tagger with seeded random weights; legacy exporter."""
    module = Tagger(30_522, recurrent, 17)
    feeds = {
        label: {"input_ids": feed["input_ids"]}
        for label, feed in token_feeds(MINILM, *shapes).items()
    }
    inputs, outputs = {"input_ids": BATCH_SEQUENCE}, {"logits": BATCH_SEQUENCE}
    export(module, path, next(iter(feeds.values())), inputs, outputs, dynamo=False)
    return check_export(module, path, feeds)


@recipe
def lstm(path: Path) -> Feeds:
    """A 2-layer bidirectional LSTM."""
    return export_tagger(nn.LSTM(128, 128, 2, batch_first=True, bidirectional=True), path, (1, 64))


@recipe
def gru(path: Path) -> Feeds:
    """A 2-layer GRU."""
    return export_tagger(nn.GRU(96, 256, 2, batch_first=True), path, (1, 100), (30, 40))


@recipe
def silero_vad(path: Path) -> Feeds:
    """Silero VAD, as published, on one chunk in mid-speech with the state reached there.

    As in Silero's own wrapper, 64 samples of context precede the chunk's 512.
    """
    copy_from_wheel(SILERO_WHEEL, "silero_vad/data/silero_vad.onnx", path)
    run, audio = load(path), np.pad(speech(), (64, 0))
    state = np.zeros((2, 1, 128), np.float32)
    for start in range(0, 20 * 512, 512):
        chunk = audio[None, start : start + 64 + 512]
        feed = {"input": chunk, "state": state, "sr": np.array(SAMPLE_RATE, np.int64)}
        state = run(feed)[1]
    return {"chunk512": feed}


@recipe
def magika(path: Path) -> Feeds:
    """Magika file-type classifier, as published, on the two ends of a JSON document."""
    copy_from_wheel(MAGIKA_WHEEL, "magika/models/standard_v3_3/model.onnx", path)
    records = [{"id": index, "word": word} for index, word in enumerate(TEXT.split())]
    content = json.dumps(records, indent=2).encode()
    return {"b1": {"bytes": np.array([list(content[:1024] + content[-1024:])], np.int32)}}


@recipe
def mlp(path: Path) -> Feeds:
    """A 30-128-64-2 perceptron, trained briefly on the breast cancer data; dynamo exporter."""
    data, target = datasets.load_breast_cancer(return_X_y=True)
    data = preprocessing.scale(data).astype(np.float32)
    module = nn.Sequential(
        nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(module.parameters())
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(module(torch.tensor(data)), torch.tensor(target))
        torch.autograd.backward(loss)
        optimizer.step()
    module.append(nn.Softmax(dim=1))
    export(module, path, {"X": data[:2]}, {"X": BATCH}, {"probabilities": BATCH}, dynamo=True)
    return check_export(module, path, {"rows1": {"X": table_rows(data, 1)}})
