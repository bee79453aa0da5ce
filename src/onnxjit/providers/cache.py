"""Engines on disk, under a hash of all that went into them."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from onnxjit.runtime.program_file import replacing

_CHECKSUM_BYTES = 32


def content_key(*parts: bytes | str) -> str:
    """Give it `Subgraph.onnx`, which holds the weights, and the versions, device and options."""
    digests = (blake3(p if isinstance(p, bytes) else ascii(p).encode()).digest() for p in parts)
    return blake3(b"".join(digests)).hexdigest()


class EngineCache:
    """Engines hold weights, so only a user's option may name `folder`. None keeps nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, suffix: str = ".engine") -> None:
        self._folder = None if folder is None else Path(folder).absolute()
        self._suffix = suffix

    def get(self, key: str) -> bytes | None:
        """A damaged entry counts as missing."""
        if self._folder is not None:
            with suppress(OSError), (self._folder / f"{key}{self._suffix}").open("rb") as file:
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
                return content if checksum == _checksum(key, content) else None
        return None

    def put(self, key: str, content: bytes) -> None:
        if self._folder is None:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self._folder / f"{key}{self._suffix}", 0o600) as file:
                file.writelines([_checksum(key, content), content])
        except OSError as failure:
            message = f"Cannot keep an engine in {self._folder}: {failure.strerror}."
            warnings.warn(message, UserWarning, stacklevel=2)


def _checksum(key: str, content: bytes) -> bytes:
    return blake3(key.encode()).update(content).digest()
