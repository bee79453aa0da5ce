"""Realistic inputs: text, photographs, a printed page, speech and table rows."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont
from scipy.signal import resample_poly
from sklearn import datasets

from recipes.registry import (
    SEED,
    Array,
    Feed,
    Feeds,
    load,
)

SAMPLE_RATE = 16_000

PIPER = "rhasspy/piper-voices"

PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

WHISPER = "openai/whisper-tiny"

TEXT = (
    "The ferry left the harbour at seven, an hour before the rain arrived from the west. "
    "Most of the passengers were commuters who had made the crossing hundreds of times, and "
    "they read the news or slept while the engines hummed below the deck. A teacher from the "
    "island was marking essays about the history of the lighthouse, which was built in 1874 "
    "after three ships were lost in a single winter. Her students had interviewed their "
    "grandparents, visited the archive, and found that nobody agreed on the name of the first "
    "keeper. On the mainland, the city council was preparing to vote on a bridge that would "
    "cost 240 million dollars and take six years to finish. Supporters said that it would "
    "bring doctors, jobs and cheaper food; opponents worried about traffic, rising rents and "
    "the birds that nest in the marsh every spring. Engineers had measured the currents for "
    "two seasons and published a long report, although few people read beyond its summary. "
    "When the boat reached the pier, the captain thanked everyone for their patience and "
    "reminded them that the evening service might be cancelled. The teacher put away her pen, "
    "bought a cup of coffee, and walked up the hill to the library, wondering whether anyone "
    "would remember the ferry in another hundred years."
)

PHONEMES = "ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bɪfˌoːɹ ðə ɹˈeɪn keɪm."


def token_feed(repo: str, batch: int, length: int, *, token_types: bool = False) -> Feed:
    """Tokenize passages of TEXT; all rows are padded but the first of a larger batch."""
    rng = np.random.default_rng([SEED, batch, length])
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    words = TEXT.split()
    repeats = 1 + length // len(words)
    ids = np.full((batch, length), tokenizer.pad_token_id, np.int64)
    mask = np.zeros_like(ids)
    used = rng.integers(length // 2, length, batch)
    used[0] = length if batch > 1 else length - length // 8
    for row, count in enumerate(used):
        passage = " ".join(np.roll(words, -rng.integers(len(words))).tolist() * repeats)
        tokens = tokenizer(passage, truncation=True, max_length=int(count))["input_ids"]
        ids[row, : len(tokens)] = tokens
        mask[row, : len(tokens)] = 1
    feed = {"input_ids": ids, "attention_mask": mask}
    if token_types:
        feed["token_type_ids"] = np.zeros_like(ids)
    return feed


def token_feeds(repo: str, *shapes: tuple[int, int], token_types: bool = False) -> Feeds:
    """One feed, labelled BATCHxLENGTH, for each shape."""
    return {f"{b}x{n}": token_feed(repo, b, n, token_types=token_types) for b, n in shapes}


def photos(batch: int, size: int, seed: int = SEED) -> Array:
    """Random crops of scikit-learn's two photographs: NCHW, normalised as for ImageNet."""
    rng = np.random.default_rng(seed)
    originals = datasets.load_sample_images().images
    crops = []
    for index in range(batch):
        image = originals[index % len(originals)]
        height, width, _ = image.shape
        side = rng.integers(height // 2, height)
        top, left = rng.integers(height - side), rng.integers(width - side)
        crop = Image.fromarray(image[top : top + side, left : left + side])
        crops.append(np.asarray(crop.resize((size, size))))
    pixels = (np.stack(crops) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def printed_page(height: int, width: int, font_size: int) -> Array:
    """Lines of TEXT on slightly noisy paper: 1x3xHxW, scaled to [-1, 1]."""
    page = Image.new("RGB", (width, height), (240, 238, 230))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(font_size)
    words = TEXT.split()
    for top in range(font_size // 8, height - font_size, 2 * font_size):
        line = words.pop(0)
        while draw.textlength(f"{line} {words[0]}", font) < width - 16:
            line += f" {words.pop(0)}"
        draw.text((8, top), line, (25, 25, 35), font)
    noise = np.random.default_rng(SEED).normal(0, 3, (height, width, 3))
    pixels = np.clip(np.asarray(page) + noise, 0, 255) / 127.5 - 1
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def piper_config() -> dict[str, Any]:
    """The settings of the Piper voice."""
    path = Path(hf_hub_download(PIPER, f"{PIPER_VOICE}.json"))
    return dict(json.loads(path.read_text(encoding="utf-8")))


def piper_feed() -> Feed:
    """PHONEMES as Piper encodes them, with both noise scales at zero."""
    table = piper_config()["phoneme_id_map"]
    ids = [table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def speech() -> Array:
    """PHONEMES spoken by Piper: a few seconds of mono audio at SAMPLE_RATE."""
    audio = load(Path(hf_hub_download(PIPER, PIPER_VOICE)))(piper_feed())[0].ravel()
    audio = resample_poly(audio, SAMPLE_RATE, piper_config()["audio"]["sample_rate"])
    return np.asarray(0.7 * audio / np.abs(audio).max(), np.float32)


def whisper_features() -> Array:
    """The log-mel spectrogram of a 30 s clip: 20 s of repeated speech, then silence."""
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    clip = np.resize(speech(), 20 * SAMPLE_RATE)
    features = extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="np")
    return np.ascontiguousarray(features["input_features"], np.float32)


def table_rows(data: Array, count: int) -> Array:
    """Rows drawn from a data set, jittered so that none repeats a training row."""
    rng = np.random.default_rng([SEED, count])
    rows = data[rng.integers(len(data), size=count)]
    return np.asarray(rows + rng.normal(size=rows.shape) * 0.1 * data.std(axis=0), np.float32)
