"""`onnxjit compile`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from onnxjit import errors
from onnxjit.builder import Builder
from onnxjit.cli import common
from onnxjit.cli.inputs import make_feed
from onnxjit.environment import CPU_PROVIDER
from onnxjit.options import SessionOptions
from onnxjit.runtime import cpu, program_file
from onnxjit.runtime.feeds import check_feed
from onnxjit.runtime.program import Build
from onnxjit.runtime.signature import Signature
from onnxjit.runtime.variant import Feed, NeedsFeed
from onnxjit.source import Source
from onnxjit.tuning.settings import RESULTS_ENTRY


def compile_model(
    model: common.ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    cpus: Annotated[
        list[str] | None,
        typer.Option("--cpu", metavar="NAME", help="Hold code for this CPU; else for this one."),
    ] = None,
    examples: Annotated[
        list[str] | None,
        typer.Option("--example", metavar="FEED.npz", help="Also serve feeds like this one."),
    ] = None,
    general: Annotated[
        bool, typer.Option("--general", help="Also serve feeds that break an assumption.")
    ] = False,
    precision: Annotated[str, typer.Option(metavar="f32|bf16")] = "f32",
    tuning: Annotated[
        typer.FileText | None,
        typer.Option(metavar="RESULTS.json", errors="replace", help="What `onnxjit tune` wrote."),
    ] = None,
    c_library: Annotated[
        bool, typer.Option("--c-library", help="Write a shared library and its header.")
    ] = False,
    providers: Annotated[list[str] | None, typer.Option("--provider", hidden=True)] = None,
) -> None:
    """Compile a model to a file, which `onnxjit.load_compiled` runs with NumPy alone."""
    from onnxjit.jit.target import default

    if others := sorted(set(providers or ()) - {CPU_PROVIDER}):
        raise errors.InvalidArgument(
            f"a compiled file holds code for the CPU alone, and cannot use {', '.join(others)}"
        )
    targets = [cpu.named(name, "--cpu") for name in dict.fromkeys(cpus or ())] or [default()]
    if c_library and (len(targets) > 1 or len(examples or ()) > 1):
        raise errors.InvalidArgument("a C library holds one program: give one --cpu and --example")
    if output.exists() and model.exists() and output.samefile(model):
        raise errors.InvalidArgument(f"the output would replace the model {model}")
    settings = SessionOptions(config_entries={"onnxjit.precision": precision})
    if tuning:
        settings.config_entries[RESULTS_ENTRY] = tuning.read()
    with common.showing_progress(settings) as options:
        builder = Builder(Source(model.absolute()), options)
        feeds = [_read_feed(builder.signature, example) for example in examples or ()]
        if c_library:
            builds = _builds(builder, feeds or [None], targets[0], is_fallback=general)
        else:
            builds = [
                build
                for target in targets
                for is_fallback in ((False, True) if general else (False,))
                for build in _builds(builder, [None, *feeds], target, is_fallback=is_fallback)
            ]
    (_write_c_library if c_library else _write_programs)(output, builder.signature, builds)
    names = ", ".join(dict.fromkeys(purpose.target.cpu for purpose, _ in builds))
    common.print_out(f"{output}: {common.spell_size(output.stat().st_size)}, for {names}")


def _read_feed(signature: Signature, file: str) -> Feed:
    return check_feed(signature, make_feed(signature.inputs, [file], None, None))


def _builds(
    builder: Builder, feeds: Sequence[Feed | None], target: cpu.Target, *, is_fallback: bool
) -> list[Build]:
    """As few as serve the feeds. None stands for the inputs as the model declares them."""
    builds: list[Build] = []
    for feed in feeds:
        if feed is None or not any(purpose.variant.fits(feed) for purpose, _ in builds):
            with suppress(NeedsFeed):
                builds.append(builder.build(feed, is_fallback=is_fallback, target=target))
    if not builds:
        raise errors.InvalidArgument(
            "this model's code depends on the ranks or values of its inputs: give each kind of"
            " feed as --example FEED.npz"
        )
    return builds


def _write_programs(path: Path, signature: Signature, builds: Sequence[Build]) -> None:
    with common.writing(path) as file:
        program_file.write(file, signature, builds)


def _write_c_library(path: Path, signature: Signature, builds: Sequence[Build]) -> None:
    from onnxjit.emit.library import write_c_library

    [(purpose, program)] = builds
    if purpose.variant.values:
        names = list(purpose.variant.values)
        raise errors.NotImplemented(f"a C library cannot take {names}, whose values decide code")
    write_c_library(program, signature, purpose.target, path)
