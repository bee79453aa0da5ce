"""Times the whole jobs of real packages on ONNX Runtime and on onnxjit, and prints a table.

    pip install . torch magika rapidocr piper-tts silero-vad fastembed
    python benchmarks/clients.py [NAME ...]

Each job runs in fresh processes. A voice and an embedding model come from Hugging Face.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

import client_jobs

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TOKENIZER = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
DOWNLOADS = {
    "voice.onnx": ("rhasspy/piper-voices", VOICE),
    "voice.onnx.json": ("rhasspy/piper-voices", f"{VOICE}.json"),
    "model.onnx": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    **{name: ("Xenova/all-MiniLM-L6-v2", name) for name in TOKENIZER},
}
VOICE_RATE, DETECTOR_RATE = 22_050, 16_000
HEADINGS = (
    "Package", "Job", "Start, ORT", "Start, first time", "Start, cached", "Job, ORT",
    "Job, onnxjit", "Speedup", "Greatest difference",
)  # fmt: skip


def run_job(name, engine, folder, seconds=0.0):
    """Its report, with `start`: the seconds from starting Python to the first result."""
    launcher = ["-m", "onnxjit.compat"] if engine == "onnxjit" else []
    command = [sys.executable, *launcher, client_jobs.__file__, name, folder, str(seconds)]
    settings = {"ORT_DISABLE_TELEMETRY": "1", "ONNXJIT_CACHE_DIR": str(folder / "cache")}
    began = time.time()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed on {engine}:\n{done.stderr}")
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["engine"] == engine
    return report | {"start": report["first_done"] - began}


def difference(got, want):
    """The greatest between two numbers. Texts and lengths must be the same."""
    if isinstance(want, list) and len(got) == len(want):
        return max(map(difference, got, want, strict=True), default=0.0)
    if isinstance(want, int | float):
        return abs(got - want)
    return 0.0 if got == want else np.inf


def prepare(folder, names):
    from huggingface_hub import hf_hub_download

    for name, (repository, file) in DOWNLOADS.items():
        (folder / name).symlink_to(hf_hub_download(repository, file))
    if "silero_vad" in names:
        sentences = run_job("piper", "onnxruntime", folder)["results"]
        speech = np.concatenate([np.pad(sentence, VOICE_RATE // 2) for sentence in sentences])
        times = np.arange(0, len(speech), VOICE_RATE / DETECTOR_RATE)
        resampled = np.interp(times, np.arange(len(speech)), speech)
        np.save(folder / "speech.npy", resampled.astype(np.float32))


def row(name, folder, seconds):
    first = run_job(name, "onnxjit", folder)  # which also brings the package's files into memory
    theirs = run_job(name, "onnxruntime", folder, seconds)
    ours = run_job(name, "onnxjit", folder, seconds)
    package = {"piper": "piper-tts"}.get(name, name.replace("_", "-"))
    return (
        f"{package} {version(package)}",
        client_jobs.JOBS[name].__doc__,
        *(f"{report['start']:.2f} s" for report in (theirs, first, ours)),
        *(f"{report['steady'] * 1e3:.0f} ms" for report in (theirs, ours)),
        f"{theirs['steady'] / ours['steady']:.2f}×",
        f"{difference(ours['results'], theirs['results']):.1g}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(client_jobs.JOBS))
    parser.add_argument("--seconds", type=float, default=3, help="how long each job is repeated")
    arguments = parser.parse_args()
    names = arguments.names or list(client_jobs.JOBS)
    if unknown := set(names) - client_jobs.JOBS.keys():
        parser.error(f"there are no jobs named {sorted(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), names)
        print("| " + " | ".join(HEADINGS) + " |\n|---|---|" + "--:|" * (len(HEADINGS) - 2))
        for name in names:
            print("| " + " | ".join(row(name, Path(scratch), arguments.seconds)) + " |", flush=True)


if __name__ == "__main__":
    main()
