"""Speech recognition and synthesis."""

from pathlib import Path

import numpy as np
import transformers

from recipes.inputs import (
    PIPER,
    PIPER_VOICE,
    SAMPLE_RATE,
    WHISPER,
    piper_feed,
    speech,
    whisper_features,
)
from recipes.registry import (
    Feeds,
    recipe,
)
from recipes.sources import (
    BATCH,
    BATCH_SEQUENCE,
    FirstOutput,
    check_export,
    copy_from_hub,
    export,
)


@recipe
def whisper_encoder(path: Path) -> Feeds:
    """The pretrained encoder of Whisper tiny; dynamo exporter."""
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    module, features = FirstOutput(encoder, ["input_features"]), whisper_features()
    example = {"input_features": features.repeat(2, axis=0)}
    inputs, outputs = {"input_features": BATCH}, {"last_hidden_state": BATCH}
    export(module, path, example, inputs, outputs, dynamo=True)
    return check_export(module, path, {"clip": {"input_features": features}})


@recipe
def piper(path: Path) -> Feeds:
    """A Piper (VITS) voice, as published; zero noise scales make it deterministic."""
    copy_from_hub(PIPER, PIPER_VOICE, path)
    return {"sentence": piper_feed()}


@recipe
def wav2vec2(path: Path) -> Feeds:
    """Pretrained wav2vec 2.0 base on two seconds of speech; legacy exporter."""
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    clip = np.resize(speech(), (1, 2 * SAMPLE_RATE))
    feed = {"input_values": (clip - clip.mean()) / clip.std()}
    module = FirstOutput(model, list(feed))
    inputs, outputs = {"input_values": BATCH_SEQUENCE}, {"logits": {0: "batch", 1: "frames"}}
    export(module, path, feed, inputs, outputs, dynamo=False)
    return check_export(module, path, {"2s": feed})
