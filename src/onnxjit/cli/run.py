"""`onnxjit run`."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from onnxjit import errors
from onnxjit.cli import common
from onnxjit.cli.inputs import make_feed

_SHOWN = 4


def run(
    model: common.ModelPath,
    files: common.InputFiles = None,
    dimensions: common.Dimensions = None,
    shapes: common.Shapes = None,
    threads: common.Threads = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz file.")
    ] = None,
) -> None:
    """Run a model once, and show its outputs."""
    session = common.open_session(model, threads)
    values = session.run(None, make_feed(session.get_inputs(), files, dimensions, shapes))
    table = Table("output", "type", "shape", "values", box=None)
    for arg, value in zip(session.get_outputs(), values, strict=True):
        table.add_row(arg.name, *_summary(arg.type, value))
    common.print_out(table)
    if output is not None:
        _save(output, dict(zip((arg.name for arg in session.get_outputs()), values, strict=True)))


def _summary(declared_type: str, value: Any) -> tuple[str, str, str]:
    if not isinstance(value, np.ndarray):
        return declared_type, "", "absent" if value is None else f"{len(value)} items"
    first = value.flat[:_SHOWN].tolist()
    texts = [f"{item:.4g}" if isinstance(item, float) else repr(item) for item in first]
    return str(value.dtype), str(list(value.shape)), " ".join(texts) + " …" * (value.size > _SHOWN)


def _save(path: Path, outputs: Mapping[str, Any]) -> None:
    """As `numpy.savez` would, which however refuses an output that is called "file"."""
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            raise errors.InvalidArgument(f"cannot save the output {name}, which is not a tensor")
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(str) if array.dtype == object else array)
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot write {path}: {failure.strerror}") from failure
