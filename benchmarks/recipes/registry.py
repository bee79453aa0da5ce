"""The recipes by name, and how one becomes a folder."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Feeds = dict[str, Feed]
Recipe = Callable[[Path], Feeds]
"""Writes a model to the given path and returns its feeds by label."""

SEED = 0
RECIPES: dict[str, Recipe] = {}


def recipe(function: Recipe) -> Recipe:
    RECIPES[function.__name__] = function
    return function


def build(name: str, out_dir: Path) -> Path:
    """Return the model's path, having built it if need be. Only whole folders appear."""
    folder = out_dir / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=out_dir) as temp:
            model, feeds_dir = Path(temp) / "model.onnx", Path(temp) / "feeds"
            torch.manual_seed(SEED)
            feeds = RECIPES[name](model)
            check_outputs(model, feeds)
            feeds_dir.mkdir()
            for label, feed in feeds.items():
                np.savez(feeds_dir / f"{label}.npz", allow_pickle=False, **feed)
            Path(temp).rename(folder)
    return folder / "model.onnx"


def link_to(original: Recipe, path: Path) -> None:
    """Make path a link to the model of another recipe."""
    model = build(original.__name__, path.parent.parent)
    path.symlink_to(os.path.relpath(model.resolve(), path.parent.resolve()))


def load(path: Path) -> Callable[[Feed], list[Array]]:
    """Load a model in ONNX Runtime on one thread, as a function from a feed to outputs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    runtime = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(runtime.run(None, feed))


def check_outputs(path: Path, feeds: Feeds) -> None:
    """Raise unless every feed gives finite outputs, and none with many values is constant."""
    run = load(path)
    for label, feed in feeds.items():
        for index, output in enumerate(run(feed)):
            if not np.isfinite(output).all():
                raise ValueError(f"{label}: output {index} is not finite")
            if output.size > 1 and output.min() == output.max():
                raise ValueError(f"{label}: output {index} is constant")
