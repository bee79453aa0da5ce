"""The `onnxjit` command."""

import sys

import typer

from onnxjit import errors
from onnxjit.cli.bench import bench
from onnxjit.cli.cache import cache
from onnxjit.cli.compile import compile_model
from onnxjit.cli.explain import explain
from onnxjit.cli.optimize import optimize
from onnxjit.cli.run import run
from onnxjit.cli.tune import tune

app = typer.Typer(
    help="Compile ONNX models to native code, and run them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run)
app.command()(bench)
app.command()(explain)
app.command()(optimize)
app.command()(tune)
app.command("compile")(compile_model)
app.command()(cache)


def main() -> None:
    try:
        app(prog_name="onnxjit")
    except errors.Error as failure:
        sys.exit(f"error: {failure}")
