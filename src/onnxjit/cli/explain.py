"""`onnxjit explain`."""

from pathlib import Path
from typing import Annotated

import typer

from onnxjit import errors
from onnxjit.cli import common
from onnxjit.cli.inputs import given_shapes, make_feed
from onnxjit.environment import PROVIDERS_ENTRY
from onnxjit.options import SessionOptions, provider_entry
from onnxjit.runtime.feeds import check_feed


def explain(
    model: common.ModelPath,
    files: common.InputFiles = None,
    dimensions: Annotated[
        list[str] | None,
        typer.Option("--dim", metavar="NAME=SIZE", help="A named size; else a typical one."),
    ] = None,
    shapes: common.Shapes = None,
    parallel: Annotated[bool, typer.Option("--parallel", help="Plan as for ORT_PARALLEL.")] = False,
    providers: Annotated[
        list[str] | None,
        typer.Option("--provider", metavar="NAME", help="Offer it the nodes before the CPU."),
    ] = None,
    provider_options: Annotated[
        list[str] | None,
        typer.Option("--provider-option", metavar="KEY=VALUE", help="For each --provider."),
    ] = None,
    is_full: Annotated[
        bool, typer.Option("--all", help="List every step, node and buffer.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with the graph and a memory timeline."),
    ] = None,
    dump: Annotated[
        tuple[str, Path] | None,
        typer.Option(metavar="ir|asm DIR", help="Write each kernel's LLVM IR or assembly."),
    ] = None,
) -> None:
    """Show what the compiler makes of a model: its kernels, guards, streams and memory."""
    from onnxjit.explain.analysis import Analysis
    from onnxjit.explain.page import render_page
    from onnxjit.explain.routines import listings
    from onnxjit.explain.text import render_text
    from onnxjit.graph.load import load

    if dump and dump[0] not in ("ir", "asm"):
        raise errors.InvalidArgument(f"--dump takes ir or asm and a directory, not {dump[0]!r}")
    if html and html.resolve() == model.resolve():
        raise errors.InvalidArgument(f"--html {html} would replace the model")
    loaded = load(model)
    signature, given = loaded.signature, (files, dimensions, shapes)
    analysis = Analysis(
        loaded,
        given_shapes(signature.inputs, *given),
        lambda: check_feed(signature, make_feed(signature.inputs, *given)),
        _options_for(providers or [], provider_options or []),
    )
    report = analysis.report(str(model), parallel=parallel)
    common.print_out(render_text(report, is_full=is_full))
    if html:
        _write(html, render_page(report))
    if dump:
        code = listings(analysis.steps, analysis.target, as_assembly=dump[0] == "asm")
        for name, text in code.items():
            _write(dump[1] / name, text)


def _options_for(providers: list[str], settings: list[str]) -> SessionOptions:
    entries = {PROVIDERS_ENTRY: ",".join(providers)}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or not providers:
            raise errors.InvalidArgument("--provider-option takes KEY=VALUE, for a --provider")
        entries |= {provider_entry(provider, key): value for provider in providers}
    return SessionOptions(config_entries=entries)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot write {path}: {failure.strerror}") from failure
