"""`onnxjit cache`."""

from typing import Annotated

import typer

from onnxjit import errors
from onnxjit.cli import common
from onnxjit.runtime.cache import Cache


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all that it holds.")] = False,
) -> None:
    """Show the cache of compiled programs."""
    store = Cache()
    if clear:
        try:
            store.shrink_to(0)
        except OSError as failure:
            raise errors.Fail(f"cannot clear {store.folder}: {failure.strerror}") from failure
    entries = store.entries()
    count = sum(path.suffix == ".ojit" for path, _ in entries)
    used = common.spell_size(sum(status.st_size for _, status in entries))
    limit = f"of at most {common.spell_size(store.most_bytes)}" if store.most_bytes else "(off)"
    typer.echo(f"{store.folder}\nprograms: {count}\nsize: {used} {limit}")
