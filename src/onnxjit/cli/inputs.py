"""Feeds for the commands: read from files, or generated."""

import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime.signature import NodeArg
from onnxjit.runtime.variant import Outline


def make_feed(
    inputs: Sequence[NodeArg],
    files: Sequence[str] | None,
    dimensions: Sequence[str] | None,
    shapes: Sequence[str] | None,
) -> dict[str, NDArray[Any]]:
    feed = _read_all(files, inputs)
    outlines = _outlines(inputs, feed, dimensions, shapes)
    random = np.random.default_rng(0)
    for arg in inputs:
        if arg.name not in feed and not arg.is_optional:
            if arg.name not in outlines:
                advice = f"use --shape {arg.name}=…"
                raise errors.InvalidArgument(f"{arg.name} has no declared shape: {advice}")
            shape = [1 if size is None else size for size in outlines[arg.name]]
            feed[arg.name] = _generate(arg, shape, random)
    return feed


def given_shapes(
    inputs: Sequence[NodeArg],
    files: Sequence[str] | None,
    dimensions: Sequence[str] | None,
    shapes: Sequence[str] | None,
) -> dict[str, Outline]:
    """What the model and the options say of the inputs' shapes, without making any array."""
    outlines = _outlines(inputs, _read_all(files, inputs), dimensions, shapes)
    for arg in inputs:
        outline = outlines.get(arg.name, ())
        sizes = zip(arg.shape, outline, strict=True)
        if arg.shape and (
            len(outline) != len(arg.shape) or any(isinstance(a, int) and a != b for a, b in sizes)
        ):
            raise errors.InvalidArgument(f"{arg.name} has the shape {arg.shape}, not {[*outline]}")
    return outlines


def _outlines(
    inputs: Sequence[NodeArg],
    feed: Mapping[str, NDArray[Any]],
    dimensions: Sequence[str] | None,
    shapes: Sequence[str] | None,
) -> dict[str, Outline]:
    """For the inputs whose ranks are known."""
    named = {size for arg in inputs for size in arg.shape if isinstance(size, str)}
    sizes = _sizes_in(feed, inputs)
    for name, given in _settings(dimensions, "--dim", sorted(named)).items():
        if len(given) != 1:
            raise errors.InvalidArgument(f"--dim {name} takes one size")
        sizes[name] = given[0]
    outlines = {
        arg.name: tuple(n if isinstance(n, int) else sizes.get(n or "") for n in arg.shape)
        for arg in inputs
        if arg.kind != "tensor" or arg.declared_shape is not None
    }
    for name, shape in _settings(shapes, "--shape", [arg.name for arg in inputs]).items():
        outlines[name] = tuple(shape)
    return outlines | {name: array.shape for name, array in feed.items()}


def _read_all(files: Sequence[str] | None, inputs: Sequence[NodeArg]) -> dict[str, NDArray[Any]]:
    return {name: array for file in files or () for name, array in _read(file, inputs).items()}


def _read(file: str, inputs: Sequence[NodeArg]) -> dict[str, NDArray[Any]]:
    name, _, path = ("", "", file) if file.endswith(".npz") else file.rpartition("=")
    try:
        loaded = np.load(path)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return dict(loaded)
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot read {path}: {failure.strerror}") from failure
    except (ValueError, EOFError, zipfile.BadZipFile) as failure:
        raise errors.InvalidArgument(f"{path} is no .npy or .npz file of plain arrays") from failure
    if not name and len(inputs) != 1:
        names = [arg.name for arg in inputs]
        raise errors.InvalidArgument(f"say which of {names} {path} is for: --input NAME={path}")
    return {name or inputs[0].name: loaded}


def _settings(texts: Sequence[str] | None, flag: str, names: Sequence[str]) -> dict[str, list[int]]:
    settings = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        numbers = value.split(",") if value else []
        if not name or not all(number.strip().isdecimal() for number in numbers):
            raise errors.InvalidArgument(f"{flag} takes a name, '=' and sizes, not {text!r}")
        if name not in names:
            raise errors.InvalidArgument(f"{flag} knows no {name!r}; the model has {list(names)}")
        settings[name] = list(map(int, numbers))
    return settings


def _sizes_in(feed: Mapping[str, NDArray[Any]], inputs: Sequence[NodeArg]) -> dict[str, int]:
    """So that generated inputs fit those that were read."""
    return {
        name: size
        for arg in inputs
        if arg.name in feed
        for name, size in zip(arg.shape, feed[arg.name].shape, strict=False)
        if isinstance(name, str)
    }


def _generate(arg: NodeArg, shape: Sequence[int], random: np.random.Generator) -> NDArray[Any]:
    """Integers are ones, which are valid as token ids, masks and lengths alike."""
    if arg.kind != "tensor":
        raise errors.InvalidArgument(f"cannot generate the input {arg.name}, a {arg.type}")
    if "float" in arg.dtype_name:
        return random.standard_normal(shape).astype(arg.dtype)
    return np.full(shape, "text" if arg.dtype == object else 1, arg.dtype)
