"""Showing the inputs and outputs of chosen nodes, by giving each a host step that reads it."""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxjit import tensor as T
from onnxjit.graph.dump_settings import DumpSettings
from onnxjit.graph.load import Model
from onnxjit.graph.order import describe, display_name
from onnxjit.ops.registry import operator
from onnxjit.ops.values import Value, box_of
from onnxjit.tensor import Array

_DOMAIN = "onnxjit.dumps"
_LONGEST_STEM = 160
_SHOWN = 64
_serials = itertools.count()


def add_dumps(model: Model, settings: DumpSettings) -> None:
    """Rewrite `model` in place. Do so before the optimizer, which changes what values mean."""
    graphs = [model.ir.graph, *(function.graph for function in model.ir.functions.values())]
    chosen = [
        node
        for graph in graphs
        for node in graph.all_nodes()
        if (not settings.names or display_name(node) in settings.names)
        and (not settings.types or node.op_type in settings.types)
    ]
    missing = (settings.names - set(map(display_name, chosen))) | (
        settings.types - {node.op_type for node in chosen}
    )
    if missing:
        warnings.warn(f"there is no node to dump for {sorted(missing)}", stacklevel=2)
    for node in chosen:
        if "input" in settings.sides:
            node.prepend(list(_dump_nodes(node, "input", settings.directory)))
        if "output" in settings.sides:
            node.append(list(_dump_nodes(node, "output", settings.directory)))


def _dump_nodes(node: ir.Node, side: str, directory: str) -> Iterator[ir.Node]:
    for number, value in enumerate(node.inputs if side == "input" else node.outputs):
        if value is not None and value.name:
            name = re.sub(r"[^A-Za-z0-9_-]+", "_", display_name(node) or "")
            attributes = {
                "label": f"{describe(node)} {side} {number} {value.name!r}",
                "stem": f"{name[-_LONGEST_STEM:]}.{side}{number}",
                "directory": directory,
            }
            yield ir.node(
                "Dump", [value], attributes, domain=_DOMAIN, num_outputs=0, name=node.name
            )


@operator("Dump", domain=_DOMAIN, on_host=True)
def _dump(value: Value, *, label: str, stem: str, directory: str) -> list[Value]:
    # A step that decides a size is kept, in its place, although nothing reads its result.
    source = value if isinstance(value, T.Tensor) else box_of(value)
    settings = {"label": label, "stem": stem, "directory": directory}
    T.host_call(_show, [source], [((None,), T.BOOL)], is_boxed=source is not value, **settings)
    return []


def _show(array: Array, *, is_boxed: bool, label: str, stem: str, directory: str) -> Array:
    value = array.item() if is_boxed else array
    is_list = isinstance(value, Sequence)
    for number, item in enumerate(value if is_list else [value]):
        suffix = f"[{number}]" if is_list else ""
        if directory and isinstance(item, np.ndarray):
            _save(item, label + suffix, Path(directory), f"{stem}.{number}" if is_list else stem)
        else:
            print(f"{label}{suffix}: {_spelled(item)}", flush=True)
    return np.empty(0, T.BOOL)


def _save(array: Array, label: str, directory: Path, stem: str) -> None:
    """Under the next number that is free, so that no file is ever replaced."""
    content = onnx.numpy_helper.from_array(array, label).SerializeToString()
    directory.mkdir(parents=True, exist_ok=True)
    for serial in _serials:
        with suppress(FileExistsError):
            with (directory / f"{serial:06}.{stem}.tensorproto").open("xb") as file:
                file.write(content)
            return


def _spelled(item: Any) -> str:
    if not isinstance(item, np.ndarray):
        return repr(item)
    heading = f"{item.dtype}{list(item.shape)}"
    if item.size and item.dtype != object:
        numbers = item.astype(np.float64)
        finite = numbers[np.isfinite(numbers)]
        if finite.size:
            heading += f", from {finite.min():.6g} to {finite.max():.6g}, mean {finite.mean():.6g}"
        if finite.size < item.size:
            heading += f", {item.size - finite.size} not finite"
    return f"{heading}\n{np.array2string(item, threshold=_SHOWN)}"
