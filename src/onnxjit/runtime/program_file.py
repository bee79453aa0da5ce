"""The `.ojit` file: a header, blobs, and a description that points to them.

docs/deployment.md describes the format.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from onnxjit import errors
from onnxjit.runtime.blobs import BlobWriter, read_blob
from onnxjit.runtime.encoding import decode, encode
from onnxjit.runtime.program import Build, Program, Purpose
from onnxjit.runtime.signature import Signature

MAGIC = b"\x89OJIT\r\n\x1a"
VERSION = 1
"""Goes up with every change to the records, to `runtime.frame` or to a host function's meaning."""
UNFINISHED = ".part"

_HEADER = struct.Struct("<8sIIQQ")
"""The magic and the version; and the description's CRC-32, offset and size."""
_OBJECT_HEADER = object.__basicsize__
"""A program's Python entry point has this built in. It is larger where there is no GIL."""
_SIGNS_OF_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, struct.error
)  # fmt: skip


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, and whoever has mapped the old one keeps that."""
    draft = path.parent / f".{os.urandom(8).hex()}{UNFINISHED}"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(file: BinaryIO, signature: Signature, builds: Iterable[Build]) -> None:
    file.seek(_HEADER.size)
    encoded = partial(encode, add_blob=BlobWriter(file).add)
    description = {
        "object_header": _OBJECT_HEADER,
        "signature": encoded(signature),
        "programs": [{"purpose": encoded(p), "program": encoded(program)} for p, program in builds],
    }
    text, offset = json.dumps(description, separators=(",", ":")).encode(), file.tell()
    file.write(text)
    file.seek(0)
    file.write(_HEADER.pack(MAGIC, VERSION, zlib.crc32(text), offset, len(text)))


class ProgramFile:
    """Reads and checks each program only when it is asked for. The caller closes the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with self._reporting_damage():
            description = self._read_description()
            if description["object_header"] != _OBJECT_HEADER:
                raise errors.InvalidProgram(f"{file.name} is for another kind of Python build")
            self.signature: Signature = self._decode(description["signature"])
            self._trees: dict[Purpose, Any] = {
                self._decode(entry["purpose"]): entry["program"]
                for entry in description["programs"]
            }
        self.purposes = list(self._trees)

    def program(self, purpose: Purpose) -> Program:
        with self._reporting_damage():
            program: Program = self._decode(self._trees[purpose])
        return program

    def _decode(self, tree: Any) -> Any:
        return decode(tree, partial(read_blob, self._file))

    def _read_description(self) -> Any:
        descriptor, name = self._file.fileno(), self._file.name
        header = os.pread(descriptor, _HEADER.size, 0)
        if not header.startswith(MAGIC):
            raise errors.InvalidProgram(
                f"{name} is not a compiled program; `onnxjit compile` makes one from a model"
            )
        _, version, checksum, offset, size = _HEADER.unpack(header)
        if version != VERSION:
            raise errors.InvalidProgram(
                f"{name} has version {version} of the format, and this onnxjit reads version"
                f" {VERSION}: compile the model again"
            )
        if (actual := os.fstat(descriptor).st_size) != offset + size:
            raise ValueError(f"it has {actual} bytes, not {offset + size}")
        text = os.pread(descriptor, size, offset)
        if zlib.crc32(text) != checksum:
            raise ValueError("its description fails its checksum")
        return json.loads(text)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _SIGNS_OF_DAMAGE as failure:
            raise errors.InvalidProgram(f"{self._file.name} is damaged: {failure}") from failure
