"""A model's files, packed for a process that may be on another machine."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnxjit import errors


@dataclass(frozen=True)
class Parcel:
    path: Path
    files: dict[str, bytes]
    """The model and its external data, by their paths from the model's folder."""

    @classmethod
    def of(cls, path: Path, content: bytes, locations: Iterable[str] = ()) -> Parcel:
        beside = {location: (path.parent / location).read_bytes() for location in locations}
        return cls(path, {path.name: content} | beside)

    def unpack(self, owner: object) -> Path:
        """The same path if it has the same files here. If not, a copy that lives with `owner`."""
        if all(_holds(self.path.parent / name, content) for name, content in self.files.items()):
            return self.path
        folder = Path(tempfile.mkdtemp(prefix="onnxjit-")).resolve()
        weakref.finalize(owner, _remove, folder, os.getpid())
        for name, content in self.files.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder):
                raise errors.InvalidGraph(f"the external data {name!r} leaves the model's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return folder / self.path.name


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # a forked child leaves the files to its parent
        shutil.rmtree(folder, ignore_errors=True)
