"""A partition as the compiler sees it: a host step, with one more for each copy to or from it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size, Symbol
from onnxjit.graph.trace import Tracer
from onnxjit.ops.registry import operator
from onnxjit.providers.interface import Backend, Device, Engine, Port
from onnxjit.providers.survey import is_fixed
from onnxjit.runtime.devices import DeviceProgram
from onnxjit.runtime.host.boxes import Box, box
from onnxjit.runtime.program_set import compiling
from onnxjit.tensor import Array, Tensor
from onnxjit.tensor.control import blame_definers
from onnxjit.tensor.core import Sizes
from onnxjit.tensor.scope import Scope, current_scope, entered, nested_scope
from onnxjit.tensor.traversal import walk_block

DOMAIN, PARTITION = "onnxjit.providers", "Partition"
_Outline = Sequence[Size | None]
_BOX: tuple[_Outline, T.DType] = ((), T.OBJECT)


@dataclass(frozen=True, eq=False)
class Partition:
    provider: str
    device: Device | None
    engine: Engine | Backend
    model: ir.Model
    """Its nodes, which still tell the sizes of its results."""
    inputs: Sequence[Port]
    is_inlined: bool = False
    """If a backend has the whole model, it is given the whole trace."""

    def trace_nodes(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        graph = self.model.graph
        values = Tracer(self.model).trace(dict(zip(graph.inputs, inputs, strict=True)))
        return [x for value in graph.outputs if isinstance(x := values[value], Tensor)]


def as_attribute(partition: Partition) -> ir.Attr:
    return ir.Attr("partition", ir.AttributeType.UNDEFINED, partition)


@operator(PARTITION, domain=DOMAIN, on_host=True)
def _trace(*inputs: Tensor, partition: Partition) -> list[Tensor]:
    if any(x.rank != len(port.shape) for x, port in zip(inputs, partition.inputs, strict=True)):
        return partition.trace_nodes(inputs)  # a vector of one was fed for a scalar
    if partition.is_inlined:
        return partition.trace_nodes(inputs)
    if isinstance(partition.engine, Backend):
        return _trace_for_backend(partition, partition.engine, inputs)
    twins, private = _foresee(partition, inputs)

    def outline(sizes: Iterable[Size]) -> _Outline:
        return [size if private.isdisjoint(dims.symbols_of(size)) else None for size in sizes]

    types = [(outline(twin.shape), twin.dtype) for twin in twins]
    if partition.device is None:
        results = T.host_call(_run, inputs, types, engine=partition.engine)
    else:
        outputs = zip(partition.model.graph.outputs, types, strict=True)
        results = _call_on_device(
            partition,
            partition.engine,
            [(port.name, x) for port, x in zip(partition.inputs, inputs, strict=True)],
            [(str(value.name), *kind) for value, kind in outputs],
        )
    for n, twin in enumerate(twins):
        if twin.is_fixed:
            results[n] = twin
        elif isinstance(twin.op, Sizes):
            results[n] = _as_sizes(results[n], outline(twin.op.elements))
    return results


def _trace_for_backend(
    partition: Partition, backend: Backend, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Constants and sizes go into the backend's trace. The CPU checks all that this requires."""
    named = zip(partition.inputs, inputs, strict=True)
    fed = {x: port.name for port, x in named if not is_fixed(x)}
    parameters = {x: T.parameter(name, x.shape, x.dtype) for x, name in fed.items()}
    with nested_scope() as scope:
        twins = partition.trace_nodes([parameters.get(x, x) for x in inputs])
    named_twins = zip(partition.model.graph.outputs, twins, strict=True)
    computed = {twin: str(value.name) for value, twin in named_twins if not is_fixed(twin)}
    block = T.Block(tuple(parameters.values()), tuple(computed), (), ())
    tensors = walk_block(block)
    if not backend.takes([*tensors, *scope.definers]):
        return partition.trace_nodes(inputs)
    current_scope().definers += scope.definers
    for condition, check in scope.checks.items():
        current_scope().checks.setdefault(condition, check)
    used = dims.symbols_of(*(size for x in tensors for size in (*x.shape, *x.op.sizes())))
    symbols = sorted(used, key=lambda symbol: symbol.serial)
    results = _call_on_device(
        partition,
        _BackendEngine(backend, block, symbols),
        [*((name, x) for x, name in fed.items()), ("sizes", T.from_sizes(symbols))],
        [(name, twin.shape, twin.dtype) for twin, name in computed.items()],
    )
    replaced = dict(zip(computed, results, strict=True))
    return [replaced.get(twin, twin) for twin in twins]


class _BackendEngine(Engine):
    """Its last input holds the symbols' values. Most traces never run, so it compiles late."""

    def __init__(self, backend: Backend, block: T.Block, symbols: Sequence[Symbol]) -> None:
        self.host_inputs = [len(block.parameters)]
        self._compile = partial(backend.program_for, block, symbols)
        self._on_device = dict.fromkeys(range(len(block.results)))
        self._program: DeviceProgram | None = None

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._program is None:
            with compiling:
                self._program = self._program or self._compile()
        return self._program.run(inputs[:-1], self._on_device, inputs[-1].tolist())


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
    engine: Engine,
    inputs: Sequence[tuple[str, Tensor]],
    outputs: Sequence[tuple[str, _Outline, T.DType]],
) -> list[Tensor]:
    """Device arrays travel in boxes. A download that nothing on the CPU reads is dead code."""
    scope, device, name = current_scope(), partition.device, partition.provider
    origin, sources = scope.origin, []
    for position, (label, x) in enumerate(inputs):
        is_wanted_on_device = position not in engine.host_inputs
        if is_wanted_on_device and (id(device), x) not in scope.interned:
            scope.origin = f"copy of {label!r} to {name}"
            [scope.interned[id(device), x]] = T.host_call(upload, [x], [_BOX], device=device)
        sources.append(scope.interned[id(device), x] if is_wanted_on_device else x)

    # An empty array with each result's sizes tells them to the program, without a download.
    scope.origin, count = origin, len(outputs)
    empties = [((0, *shape), T.BOOL) for _, shape, _ in outputs]
    returned = T.host_call(_launch, sources, [*[_BOX] * count, *empties], engine=engine)
    results = []
    for (label, _, dtype), boxed, empty in zip(outputs, returned, returned[count:], strict=False):
        scope.origin = f"copy of {label!r} from {name}"
        results += T.host_call(download, [boxed], [(empty.shape[1:], dtype)], device=device)
        scope.interned[id(device), results[-1]] = boxed
    return results


def _run(*inputs: Any, engine: Engine) -> tuple[Any, ...]:
    with _blaming_provider():
        return tuple(engine.run(inputs))


def _launch(*sources: Array, engine: Engine) -> tuple[Array, ...]:
    results = _run(*(x.item() if x.dtype == T.OBJECT else x for x in sources), engine=engine)
    return *map(box, results), *(np.empty((0, *x.shape), T.BOOL) for x in results)


def upload(array: Array, *, device: Device) -> Box:
    """An input of the model may come in a box."""
    with _blaming_provider():
        return box(device.upload(array.item() if array.dtype == T.OBJECT else array))


def download(boxed: Box, *, device: Device) -> Array:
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
