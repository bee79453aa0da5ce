"""A partition as the compiler sees it: a host step, with one more for each copy to or from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size, Symbol
from onnxjit.graph.trace import Tracer
from onnxjit.ops.registry import operator
from onnxjit.providers.interface import Device, Engine, Port
from onnxjit.runtime.host.boxes import Box, box
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.control import blame_definers
from onnxjit.tensor.core import Sizes
from onnxjit.tensor.scope import Scope, current_scope, entered

DOMAIN, PARTITION = "onnxjit.providers", "Partition"
_Outline = Sequence[Size | None]
_BOX: tuple[_Outline, T.DType] = ((), T.OBJECT)


@dataclass(frozen=True, eq=False)
class Partition:
    provider: str
    device: Device | None
    engine: Engine
    model: ir.Model
    """Its nodes, which still tell the sizes of its results."""
    inputs: Sequence[Port]

    def trace_nodes(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph = self.model.graph
        values = Tracer(self.model).trace(dict(zip(graph.inputs, inputs, strict=True)))
        return [x for value in graph.outputs if isinstance(x := values[value], Tensor)]


@operator(PARTITION, domain=DOMAIN, on_host=True)
def _trace(*inputs: Tensor, partition: Partition) -> list[Tensor]:
    if any(x.rank != len(port.shape) for x, port in zip(inputs, partition.inputs, strict=True)):
        return partition.trace_nodes(inputs)  # a vector of one was fed for a scalar
    twins, private = _foresee(partition, inputs)

    def outline(sizes: Iterable[Size]) -> _Outline:
        return [size if private.isdisjoint(dims.symbols_of(size)) else None for size in sizes]

    types = [(outline(twin.shape), twin.dtype) for twin in twins]
    if partition.device is None:
        results = T.host_call(_run, inputs, types, engine=partition.engine)
    else:
        results = _call_on_device(partition, partition.device, inputs, types)
    for n, twin in enumerate(twins):
        if twin.is_fixed:
            results[n] = twin
        elif isinstance(twin.op, Sizes):
            results[n] = _as_sizes(results[n], outline(twin.op.elements))
    return results


def _foresee(partition: Partition, inputs: Sequence[Tensor]) -> tuple[list[Tensor], set[Symbol]]:
    """The results as the CPU would compute them, and the sizes that only the engine will know.

    Conditions on the other sizes are checked as ever, before the engine meets them.
    """
    outer = current_scope()
    with entered(Scope(False, outer.serials, outer.origin)) as scope:
        try:
            twins = partition.trace_nodes(inputs)
        except T.NotStatic as obstacle:
            blame_definers(obstacle)
            raise
    private = {symbol for definer in scope.definers for symbol in definer.op.defines}
    for condition, check in scope.checks.items():
        sizes = (condition, *(part for part in check.message if not isinstance(part, str)))
        if all(private.isdisjoint(dims.symbols_of(size)) for size in sizes):
            outer.checks.setdefault(condition, check)
    return twins, private


def _as_sizes(result: Tensor, known: _Outline) -> Tensor:
    """Shape arithmetic goes on after the partition, with all that is known of each element."""
    if None in known:
        measured = T.sizes_of(T.reshape(T.cast(result, T.I64), (len(known),)), "a shape")
        known = [m if size is None else size for size, m in zip(known, measured, strict=True)]
    return T.reshape(T.from_sizes(np.array(known, T.OBJECT), result.dtype), result.shape)


def _call_on_device(
    partition: Partition,
    device: Device,
    inputs: Sequence[Tensor],
    types: Sequence[tuple[_Outline, T.DType]],
) -> list[Tensor]:
    """Device arrays travel in boxes. A download that nothing on the CPU reads is dead code."""
    scope, engine, name = current_scope(), partition.engine, partition.provider
    origin, sources = scope.origin, []
    for position, (x, port) in enumerate(zip(inputs, partition.inputs, strict=True)):
        is_wanted_on_device = position not in engine.host_inputs
        if is_wanted_on_device and (id(device), x) not in scope.interned:
            scope.origin = f"copy of {port.name!r} to {name}"
            [scope.interned[id(device), x]] = T.host_call(_upload, [x], [_BOX], device=device)
        sources.append(scope.interned[id(device), x] if is_wanted_on_device else x)

    # An empty array with each result's sizes tells them to the program, without a download.
    scope.origin, count = origin, len(types)
    empties = [((0, *shape), T.BOOL) for shape, _ in types]
    returned = T.host_call(_launch, sources, [*[_BOX] * count, *empties], engine=engine)
    results = []
    for value, (_, dtype), boxed, empty in zip(
        partition.model.graph.outputs, types, returned, returned[count:], strict=False
    ):
        scope.origin = f"copy of {value.name!r} from {name}"
        results += T.host_call(_download, [boxed], [(empty.shape[1:], dtype)], device=device)
        scope.interned[id(device), results[-1]] = boxed
    return results


def _run(*inputs: Any, engine: Engine) -> tuple[Any, ...]:
    with _blaming_provider():
        return tuple(engine.run(inputs))


def _launch(*sources: Array, engine: Engine) -> tuple[Array, ...]:
    results = _run(*(x.item() if x.dtype == T.OBJECT else x for x in sources), engine=engine)
    return *map(box, results), *(np.empty((0, *x.shape), T.BOOL) for x in results)


def _upload(array: Array, *, device: Device) -> Box:
    with _blaming_provider():
        return box(device.upload(array))


def _download(boxed: Box, *, device: Device) -> Array:
    with _blaming_provider():
        return device.download(boxed.item())


@contextmanager
def _blaming_provider() -> Iterator[None]:
    try:
        yield
    except errors.Error:
        raise
    except Exception as failure:
        raise errors.EPFail(str(failure)) from failure
