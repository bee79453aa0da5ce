"""Where a model's external data may lie."""

import os
from pathlib import Path

from onnxjit import errors


def locate(model_path: Path, location: str) -> Path:
    """The real path of a file that the model names, which must be in or below its folder."""
    folder = model_path.parent
    try:
        path = Path(os.path.realpath(folder / location, strict=True))
    except FileNotFoundError:
        problem = f"the model's external data {folder / location} does not exist"
        raise errors.NoSuchFile(problem) from None
    except (OSError, ValueError) as failure:
        raise errors.NoSuchFile(f"cannot find the external data {location!r}: {failure}") from None
    # In Hugging Face's cache the model and its data are both links into one other folder.
    allowed = (folder.resolve(), model_path.resolve().parent)
    if Path(location).is_absolute() or not any(map(path.is_relative_to, allowed)):
        raise errors.InvalidGraph(f"the external data {location!r} is outside {folder}")
    if not path.is_file():  # opening a pipe would wait for ever
        raise errors.NoSuchFile(f"the model's external data {path} is not a regular file")
    return path
