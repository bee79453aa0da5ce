"""A model's bytes, known by their content, and read again only if they are still the same."""

import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from onnxjit import errors
from onnxjit.graph.external import locate
from onnxjit.runtime import pieces
from onnxjit.runtime.program_file import MAGIC

if TYPE_CHECKING:
    from onnxjit.graph.load import Model

SMALL = 4 << 20
"""A model of up to this many bytes is simply kept in memory."""
_PIECE = 1 << 20
_LONGEST_READ = 0x7FFFF000
"""Linux returns no more from one call."""


class Source:
    """A large file stays open, so that it can be read even after it is deleted or replaced."""

    def __init__(self, origin: Path | bytes) -> None:
        self.origin = origin
        self.path = None if isinstance(origin, bytes) else origin
        self.external: dict[str, str | None] = {}
        """The digest of the external data at each location; None if it cannot be read."""
        self._content = origin if isinstance(origin, bytes) else None
        try:
            self.digest = "" if self.path is None else self._open(self.path)
        except OSError as failure:
            raise self._unreadable(failure) from failure
        if self._read(0, len(MAGIC)) == MAGIC:
            raise errors.InvalidProtobuf(
                f"{self.path or 'the model'} is a compiled program, not an ONNX model. It holds"
                " machine code: if you trust it, open it with onnxjit.load_compiled(path)."
            )

    @property
    def is_small(self) -> bool:
        return self._content is not None and len(self._content) <= SMALL and not self.external

    def note_external_data(self, locations: Iterable[str]) -> None:
        self.external = {
            location: self.external.get(location) or self._digest_beside(location)
            for location in sorted(locations)
        }

    def load(self) -> Model:
        """Call `confirm_external_data` once the weights have been used, as those are mapped."""
        model = self._parse()
        if model.external_data != self.external.keys():
            self.note_external_data(model.external_data)
            del model
            return self._parse()  # a file could have been replaced before its digest was taken
        return model

    def confirm_external_data(self) -> None:
        for location, digest in self.external.items():
            if self._digest_beside(location) != digest:
                raise _changed(f"the external data {location!r} of {self.path}")

    def _parse(self) -> Model:
        from onnxjit.graph.load import load

        try:
            return load(self.confirmed_content(), self.path)
        except errors.InvalidProtobuf as failure:
            if self.path is None:
                raise
            raise errors.InvalidProtobuf(f"{self.path}: {failure}") from failure

    def _open(self, path: Path) -> str:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= SMALL:
                self._content = file.read()
                return digest_of(self._content)
            self._descriptor, self._size = os.dup(file.fileno()), size
        weakref.finalize(self, os.close, self._descriptor)
        return _digest(self._read, size)

    def _read(self, start: int, size: int) -> bytes:
        if self._content is not None:
            return self._content[start : start + size]
        return os.pread(self._descriptor, size, start)

    def confirmed_content(self) -> bytes:
        if self._content is not None:
            return self._content
        try:
            starts = range(0, self._size, _LONGEST_READ)
            content = b"".join(self._read(n, min(_LONGEST_READ, self._size - n)) for n in starts)
        except OSError as failure:
            raise self._unreadable(failure) from failure
        if digest_of(content) != self.digest:
            raise _changed(f"the model {self.path}")
        return content

    def _digest_beside(self, location: str) -> str | None:
        assert self.path is not None
        try:
            with locate(self.path, location).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                return _digest(lambda start, count: os.pread(file.fileno(), count, start), size)
        except OSError, errors.Error:
            return None

    def _unreadable(self, failure: OSError) -> Exception:
        return errors.NoSuchFile(f"cannot read the model {self.path}: {failure.strerror}")


def digest_of(content: bytes) -> str:
    view = memoryview(content)
    return _digest(lambda start, size: view[start : start + size], len(content))


def _digest(read: Callable[[int, int], bytes | memoryview], size: int) -> str:
    from blake3 import blake3

    digests = pieces.summarize(lambda start: blake3(read(start, _PIECE)).digest(), size, _PIECE)
    return blake3(digests).hexdigest(20)


def _changed(what: str) -> Exception:
    return errors.Fail(
        f"{what} has changed since the session was created, and is needed to compile a program:"
        " create the session again"
    )
