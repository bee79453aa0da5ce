"""`onnxjit tune`."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from onnxjit import errors
from onnxjit.cli import common
from onnxjit.cli.inputs import make_feed
from onnxjit.options import SessionOptions
from onnxjit.programs import Programs
from onnxjit.runtime.feeds import check_feed
from onnxjit.tuning import DEFAULT, Entry
from onnxjit.tuning.observer import Observer
from onnxjit.tuning.settings import METADATA_KEY


def tune(
    model: common.ModelPath,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A JSON file; or an .onnx file, for a copy of the model that holds the results.",
        ),
    ] = Path("tuning.json"),
    files: common.InputFiles = None,
    dimensions: common.Dimensions = None,
    shapes: common.Shapes = None,
    threads: common.Threads = 0,
    seconds: Annotated[
        float, typer.Option(min=0, help="After this long, no more kernels are tuned.")
    ] = 100,
) -> None:
    """Find the fastest candidate for each kernel of a model, on this CPU and at these sizes."""
    if not output.absolute().parent.is_dir():
        raise errors.NoSuchFile(f"cannot write {output}: there is no such folder")
    if output.suffix != ".onnx" and output.exists() and model.exists() and output.samefile(model):
        raise errors.InvalidArgument(f"the output would replace the model {model}")
    programs = Programs(model.absolute(), SessionOptions(intra_op_num_threads=threads))
    signature = programs.signature
    feed = check_feed(signature, make_feed(signature.inputs, files, dimensions, shapes))
    console = Console(stderr=True)
    columns = "Tuning", BarColumn(), MofNCompleteColumn(), "kernels", TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        report = _Report(bar, time.monotonic() + seconds)
        programs.tune(feed, report)
    common.print_out(report.table if report.table.rows else "No kernel was tuned.")
    text = json.dumps(programs.tuning_results(), indent=1)
    if output.suffix == ".onnx":
        _embed(text, model, output)
    else:
        with common.writing(output) as file:
            file.write(f"{text}\n".encode())
    common.print_out(f"{report.verdict}Wrote {output}.")


def _embed(results: str, model: Path, output: Path) -> None:
    from onnxjit.optimize import files, pipeline

    copy = files.Optimized.of(model, disabled=pipeline.names())
    copy.model.metadata_props[METADATA_KEY] = results
    copy.save(output)


class _Report(Observer):
    def __init__(self, bar: Progress, deadline: float) -> None:
        self._bar, self._task, self._deadline = bar, bar.add_task("", total=None), deadline
        times = (
            Column(heading, justify="right", no_wrap=True) for heading in ("default", "winner")
        )
        self.table = Table(
            Column("kernel", overflow="fold"), *times, "candidates, against the default", box=None
        )
        self.verdict = ""

    def begin(self, kernels: int) -> None:
        self._bar.update(self._task, total=kernels)

    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def contest(
        self, operation: str, signature: str, winner: str, entries: Mapping[str, Entry]
    ) -> None:
        default = entries[DEFAULT].seconds
        timed = sorted(
            (e.seconds, name) for name, e in entries.items() if e.is_right and name != DEFAULT
        )
        others = [f"{name} {seconds / default - 1:+.0%}" for seconds, name in timed]
        others += (f"{name} WRONG" for name, entry in entries.items() if not entry.is_right)
        self.table.add_row(
            f"{operation} {signature}", common.spell_duration(default), winner, ", ".join(others)
        )
        self._bar.advance(self._task)

    def end(self, seconds_before: float, seconds_after: float) -> None:
        before, after = map(common.spell_duration, (seconds_before, seconds_after))
        kept = "" if seconds_after < seconds_before else ", so the defaults are kept"
        self.verdict = f"The model takes {before} by default and {after} with the winners{kept}. "
