"""What the commands share: their options, and opening a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from onnxjit import errors
from onnxjit.options import SessionOptions
from onnxjit.runtime import program_file
from onnxjit.session import InferenceSession

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="FILE",
        help="An .npz file of inputs, or NAME=FILE.npy for one. The others are generated.",
    ),
]
Dimensions = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="A named size of generated inputs; else 1."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=2,3", help="The whole shape of a generated input."),
]
Threads = Annotated[int, typer.Option(min=0, help="Threads for each run; 0 uses all cores.")]


def print_out(renderable: object) -> None:
    """Names from a model may hold brackets and colons, so nothing is read as markup."""
    Console(markup=False, highlight=False, emoji=False).print(renderable)


def spell_duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def spell_size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def open_session(model: Path, threads: int) -> InferenceSession:
    with showing_progress(SessionOptions(intra_op_num_threads=threads)) as options:
        return InferenceSession(model, options)


@contextmanager
def showing_progress(options: SessionOptions) -> Iterator[SessionOptions]:
    console = Console(stderr=True)
    if console.is_terminal:
        options.on_compile_progress = _ProgressBar(console)
    try:
        yield options
    except BaseException:
        console.show_cursor()
        raise


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    try:
        with program_file.replacing(path) as file:
            yield file
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot write {path}: {failure.strerror}") from failure


class _ProgressBar:
    """Shown while kernels are being compiled, and then erased."""

    def __init__(self, console: Console) -> None:
        columns = ("Compiling", BarColumn(), MofNCompleteColumn(), "kernels", TimeElapsedColumn())
        self._bar = Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task("")

    def __call__(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        if done < total:
            self._bar.start()
        else:
            self._bar.stop()
