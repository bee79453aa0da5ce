"""Tracing a model for one variant, and finding the variant for which that is possible."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Shape, Size
from onnxjit.graph.collector import collector_paused
from onnxjit.graph.load import Model
from onnxjit.graph.signature import spell_tensor
from onnxjit.graph.trace import Tracer
from onnxjit.graph.validate import require_support
from onnxjit.ops.values import Boxed, Content, TensorList, Value, tensors_in
from onnxjit.runtime.feeds import OutputForm
from onnxjit.runtime.signature import NodeArg
from onnxjit.runtime.variant import Feed, NeedsFeed, Variant, first_variant
from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.control import SIZE_ERRORS, blame_definers
from onnxjit.tensor.scope import current_scope
from onnxjit.tensor.traversal import walk_block

_MOST_PINNED_ELEMENTS = 256
_TYPICAL_BATCH, _TYPICAL_LENGTH, _TYPICAL_SIGNAL = 4, 128, 1 << 15
"""They guide the choice of kernels, and never limit what a program accepts."""
_UNNAMED = (None, "?", "-1")


@dataclass(frozen=True)
class Traced:
    variant: Variant
    block: T.Block
    """Each parameter has the name of an input."""
    forms: tuple[OutputForm, ...]
    values: Mapping[ir.Value, Value]
    """Every value of the main graph."""


@contextmanager
def specialized(model: Model, feed: Feed | None, *, speculate: bool) -> Iterator[Traced]:
    """Trace with as little of `feed` pinned as possible, and stay in the scope of that trace."""
    require_support(model.ir)
    tracer = Tracer(model.ir)
    variant = first_variant(model.signature, feed, speculate=speculate)
    guess = _TYPICAL_LENGTH
    while True:
        with _reporting_exhaustion(), collector_paused(), T.tracing(speculate=variant.speculate):
            inputs = traced_inputs(model, variant, guess)
            try:
                traced = _trace(model, tracer, variant, inputs)
            except T.NotStatic as obstacle:
                blame_definers(obstacle)
                variant = _pin(variant, obstacle, inputs, feed)
            except SIZE_ERRORS:
                if not variant.speculate:
                    raise
                variant = replace(variant, speculate=False)  # the declared names may mislead
            else:
                if guess == _TYPICAL_LENGTH and _shrinks_to_nothing(traced.block):
                    guess = _TYPICAL_SIGNAL
                    continue
                yield traced
                return


def _shrinks_to_nothing(block: T.Block) -> bool:
    """Whether an input of typical length is too short for its convolutions, as raw audio is."""
    inputs = dims.symbols_of(*(size for x in block.parameters for size in x.shape))
    lengths = (x.shape[1] for x in walk_block(block) if isinstance(x.op, Conv) and x.rank == 3)
    return any(n != 0 and dims.typical(n) <= 0 and dims.symbols_of(n) <= inputs for n in lengths)


@contextmanager
def _reporting_exhaustion() -> Iterator[None]:
    try:
        yield
    except MemoryError as failure:
        problem = f"there is not enough memory to compile the model: {failure}"
        raise errors.RuntimeException(problem) from failure
    except RecursionError as failure:
        raise errors.NotImplemented("the model nests too deeply to be compiled") from failure


def inferred_outputs(model: Model, traced: Traced) -> tuple[NodeArg, ...]:
    """The outputs, with the types and sizes that the model leaves open but the trace knows."""

    def completed(arg: NodeArg, value: Value) -> NodeArg:
        if not isinstance(value, T.Tensor):
            return arg
        declared = arg.declared_shape
        if declared is None or len(declared) != value.rank:
            declared = (None,) * value.rank
        sizes = zip(value.shape, declared, strict=True)
        shape = tuple(size if isinstance(size, int) else hint for size, hint in sizes)
        return NodeArg(arg.name, arg.type or spell_tensor(value.dtype), value.dtype.name, shape)

    values = (traced.values[output] for output in model.ir.graph.outputs)
    return tuple(map(completed, model.signature.outputs, values, strict=True))


def _trace(model: Model, tracer: Tracer, variant: Variant, inputs: Mapping[str, Value]) -> Traced:
    graph = model.ir.graph
    by_name = {value.name: value for value in graph.inputs}
    values = tracer.trace({by_name[name]: value for name, value in inputs.items()})
    fed = [value for name, value in inputs.items() if name not in variant.values]
    outputs = [values[output] for output in graph.outputs]
    parameters, results = ([x for v in group for x in tensors_in(v)] for group in (fed, outputs))
    block = current_scope().block(parameters, results)
    return Traced(variant, block, tuple(map(_form, outputs)), values)


def _form(value: Value) -> OutputForm:
    match value:
        case Boxed():
            return "box"
        case TensorList():
            return len(value.items)
    return "absent" if value is None else "tensor"


def traced_inputs(model: Model, variant: Variant, guess: int = _TYPICAL_LENGTH) -> dict[str, Value]:
    inputs: dict[str, Value] = dict.fromkeys(arg.name for arg in model.signature.inputs)
    named: dict[str, Size] = {}
    for name, arg in model.signature.feedable.items():
        if name in variant.values:
            inputs[name] = T.constant(variant.values[name])
        elif name in variant.given and arg.kind == "tensor":
            inputs[name] = T.parameter(name, _shape(arg, variant, named, guess), arg.dtype)
        elif name in variant.given:
            outlines = frozenset((None,) * rank for rank in variant.element_ranks.get(name, ()))
            content = Content(arg.kind, arg.dtype, outlines)
            inputs[name] = Boxed(T.parameter(name, (), T.OBJECT), content)
    return inputs


def _shape(arg: NodeArg, variant: Variant, named: dict[str, Size], guess: int) -> Shape:
    declared = arg.declared_shape or variant.shapes[arg.name]
    pinned = variant.shapes.get(arg.name, (None,) * len(declared))

    def size(axis: int, hint: int | str | None) -> Size:
        if isinstance(hint, int):
            return hint
        name, least = f"{arg.name}.shape[{axis}]", 2 * ((arg.name, axis) in variant.plural)
        own = dims.symbol(name, least, guess=guess if axis else _TYPICAL_BATCH)
        shares = variant.speculate and hint not in _UNNAMED
        return named.setdefault(str(hint), own) if shares else own

    hints = (hint if pin is None else pin for hint, pin in zip(declared, pinned, strict=True))
    return tuple(size(axis, hint) for axis, hint in enumerate(hints))


def _pin(
    variant: Variant, obstacle: T.NotStatic, inputs: Mapping[str, Value], feed: Feed | None
) -> Variant:
    """A variant in which what `obstacle` blames is fixed as `feed` has it."""
    tensors = {name: x for name, x in inputs.items() if isinstance(x, T.Tensor)}
    by_value = [name for name in tensors if name in obstacle.values]
    by_shape = [name for name, x in tensors.items() if not obstacle.sizes.isdisjoint(x.shape)]
    if not by_value and not by_shape:
        raise errors.NotImplemented(f"{obstacle}, but it is computed while the model runs")
    if feed is None:
        raise NeedsFeed
    for name in by_value:
        if feed[name].size > _MOST_PINNED_ELEMENTS:
            raise errors.NotImplemented(f"{obstacle}, but it depends on the data in {name!r}")
    # Models mostly ask whether a size is 1, and then one program can serve all greater ones.
    plural = {
        (name, axis)
        for name in by_shape
        for axis, size in enumerate(tensors[name].shape)
        if size in obstacle.sizes and feed[name].shape[axis] > 1
    }
    if not by_value and not plural <= variant.plural:
        return replace(variant, plural=variant.plural | plural)
    shapes = {
        name: tuple(
            actual if isinstance(size, int) or size in obstacle.sizes else None
            for size, actual in zip(tensors[name].shape, feed[name].shape, strict=True)
        )
        for name in by_shape
    }
    values = {name: np.array(feed[name]) for name in by_value}
    return replace(
        variant, shapes={**variant.shapes, **shapes}, values={**variant.values, **values}
    )
