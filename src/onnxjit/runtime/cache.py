"""The folder of programs that have been compiled before.

There are no locks: entries appear by renaming and are checked when read. Whatever goes wrong with
one, it counts as missing.
"""

import json
import os
import stat
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from onnxjit import errors
from onnxjit.runtime import program_file
from onnxjit.runtime.program import Build
from onnxjit.runtime.program_file import ProgramFile
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed

MOST_VARIANTS = 32
_DEFAULT_MIB = 4096
_ABANDONED_AFTER_SECONDS = 3600


class Cache:
    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = os.environ.get("ONNXJIT_CACHE_DIR") or Path(home, "onnxjit")
        self.folder = Path(root, f"programs-{os.geteuid()}").absolute()
        """One for each user, since the root may be shared, or hold other files."""
        mib = os.environ.get("ONNXJIT_CACHE_MIB") or str(_DEFAULT_MIB)
        if not mib.isdecimal():
            raise errors.InvalidArgument(f"ONNXJIT_CACHE_MIB must be a whole number, not {mib!r}")
        self.most_bytes = int(mib) << 20

    def open(self) -> bool:
        """Make the folder, and say whether it can be used."""
        if not self.most_bytes:
            return False
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            status = self.folder.lstat()
        except OSError:
            return False
        if not _is_private(status):
            message = f"The cache {self.folder} is not used, because it is not private to you."
            warnings.warn(message, UserWarning, stacklevel=2)
        return _is_private(status)

    def first(self, key: str) -> tuple[Signature, list[Build]] | None:
        """What a session starts with. There is no program if the first one needs a feed."""

        def read(file: BinaryIO) -> tuple[Signature, list[Build]]:
            stored = ProgramFile(file)
            return stored.signature, [(p, stored.program(p)) for p in stored.purposes]

        return self._read(self.folder / f"{key}.ojit", read)

    def variant(self, key: str, feed: Feed, *, is_fallback: bool) -> Build | None:
        def read(file: BinaryIO) -> Build | None:
            stored = ProgramFile(file)
            fitting = (p for p in stored.purposes if p.serves(feed, is_fallback=is_fallback))
            return next(((p, stored.program(p)) for p in fitting), None)

        return next(filter(None, (self._read(path, read) for path in self._variants(key))), None)

    def external_data(self, model_digest: str) -> list[str]:
        """The locations that a model names, which only parsing it could tell otherwise."""
        match self._read(self.folder / f"{model_digest}.json", json.load):
            case [*locations] if all(isinstance(location, str) for location in locations):
                return locations
        return []

    def put_first(self, key: str, signature: Signature, builds: list[Build]) -> None:
        self._put_programs(self.folder / f"{key}.ojit", signature, builds)

    def put_variant(self, key: str, signature: Signature, build: Build) -> None:
        if vacant := [path for path in self._variants(key) if not os.path.exists(path)]:
            self._put_programs(vacant[0], signature, [build])

    def put_external_data(self, model_digest: str, locations: list[str]) -> None:
        text = json.dumps(locations).encode()
        self._write(self.folder / f"{model_digest}.json", lambda file: file.write(text))

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """The most recently used first."""
        found = []
        with suppress(OSError):
            for path in self.folder.iterdir() if _is_private(self.folder.lstat()) else ():
                with suppress(FileNotFoundError):
                    found.append((path, path.lstat()))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def shrink_to(self, most_bytes: int) -> None:
        total, long_ago = 0, time.time() - _ABANDONED_AFTER_SECONDS
        for path, status in self.entries():
            is_abandoned = path.suffix == program_file.UNFINISHED and status.st_mtime < long_ago
            if is_abandoned or total + status.st_size >= most_bytes:
                path.unlink(missing_ok=True)
            else:
                total += status.st_size

    def _variants(self, key: str) -> Iterator[Path]:
        return (self.folder / f"{key}-{number}.ojit" for number in range(MOST_VARIANTS))

    def _put_programs(self, path: Path, signature: Signature, builds: list[Build]) -> None:
        if sum(program.data.nbytes for _, program in builds) < self.most_bytes:
            self._write(path, lambda file: program_file.write(file, signature, builds))

    def _read[T](self, path: Path, read: Callable[[BinaryIO], T]) -> T | None:
        found = None
        with suppress(OSError), path.open("rb") as file:
            try:
                found = read(file) if _is_private(os.fstat(file.fileno())) else None
            except errors.InvalidProgram, ValueError:
                path.unlink()
            if found is not None:
                os.utime(file.fileno())
        return found

    def _write(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        with suppress(OSError, errors.NotImplemented):
            with program_file.replacing(path, 0o600) as file:
                write(file)
            self.shrink_to(self.most_bytes)


def _is_private(status: os.stat_result) -> bool:
    """Entries are executed, so no one else may have been able to write them."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
