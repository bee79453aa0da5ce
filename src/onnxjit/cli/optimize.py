"""`onnxjit optimize`."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from onnxjit import errors
from onnxjit.cli import common


def optimize(
    model: common.ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    disabled: Annotated[
        list[str] | None, typer.Option("--disable", metavar="RULE", help="Leave this rule out.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="List the rules that applied, and why others did not.")
    ] = False,
) -> None:
    """Write a simpler model with the same answers, which any runtime can load."""
    from onnxjit.optimize.files import Optimized
    from onnxjit.optimize.pipeline import names

    for name in disabled or ():
        if name not in names():
            raise errors.InvalidArgument(f"there is no rule {name!r}, only {', '.join(names())}")
    optimized = Optimized.of(model, disabled or ())
    optimized.save(output)
    report = optimized.report
    if explain:
        for name, count in (+report.applied).items():
            common.print_out(f"{name} applied {count:,} ×")
        for (name, node), reason in report.declined.items():
            common.print_out(f"{name} declined {node}: {reason}")
    headers = ("nodes", "Transposes", "transposed bytes")
    table = Table("", *(Column(header, justify="right") for header in headers), box=None)
    for label, census in (("before", report.before), ("after", report.after)):
        table.add_row(label, *(f"{count:,}" for count in astuple(census)))
    common.print_out(table)
