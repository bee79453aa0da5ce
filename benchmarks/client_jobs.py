"""The real job of each of five packages that are written for ONNX Runtime.

    python [-m onnxjit.compat] benchmarks/client_jobs.py NAME FOLDER SECONDS

does one job, and then repeats it for that long. It prints its results and times as JSON. Nothing
here knows which runtime `import onnxruntime` gives.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

SENTENCES = [
    "The ferry to the island leaves at nine, and takes about an hour.",
    "Invoice 2041 is due on Friday.",
    "A compiler turns a whole model into one native program.",
    "Bring a coat, since the wind is cold on deck.",
]


def magika(folder):
    """The types of 32 files"""
    from magika import Magika

    model = Magika()
    paths = sorted(Path(os.__file__).parent.glob("*.py"))[:32]
    return lambda: [(found.output.label, found.score) for found in model.identify_paths(paths)]


def rapidocr(folder):
    """Four lines of text in an image"""
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    image = Image.new("RGB", (960, 736), "white")
    for row, sentence in enumerate(SENTENCES):
        place = (20, 100 + 120 * row)
        ImageDraw.Draw(image).text(place, sentence, "black", ImageFont.load_default(28))
    model = RapidOCR()

    def job():
        found = model(image)
        return list(zip(found.txts, found.scores, found.boxes.tolist(), strict=True))

    return job


def piper(folder):
    """Four sentences as speech"""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice.onnx")
    no_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # or no two runs would agree
    text = " ".join(SENTENCES)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(text, no_noise)]


def silero_vad(folder):
    """The speech in those sentences, with pauses"""
    import numpy as np
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    audio = torch.from_numpy(np.load(folder / "speech.npy"))
    return lambda: [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]


def fastembed(folder):
    """Embeddings of 64 sentences"""
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, specific_model_path=str(folder), cache_dir=str(folder))
    return lambda: list(model.embed(SENTENCES * 16))


JOBS = {job.__name__: job for job in (magika, rapidocr, piper, silero_vad, fastembed)}


def main(name, folder, seconds):
    job = JOBS[name](Path(folder))
    results = job()
    first_done, durations = time.time(), []
    while sum(durations) < float(seconds):
        start = time.perf_counter()
        job()
        durations.append(time.perf_counter() - start)
    report = {
        "results": results,
        "first_done": first_done,
        "steady": statistics.median(durations or [0]),
        "engine": sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0],
    }
    print(json.dumps(report, default=lambda array: array.tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
