"""If, Loop and Scan."""

from collections.abc import Sequence

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import scalar
from onnxjit.ops.blocks import as_condition, as_tensor, run_branch, run_loop
from onnxjit.ops.registry import operator
from onnxjit.ops.values import Subgraph, Value
from onnxjit.tensor import Tensor

_NO_LIMIT = 2**63 - 1


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    alike = int(then_branch.output_count == else_branch.output_count)
    T.require(alike, "the branches differ in their number of outputs", error=errors.InvalidGraph)
    return run_branch(as_condition(condition), then_branch, else_branch)


@operator("Loop")
def loop(
    trips: Tensor | None = None, start: Tensor | None = None, *states: Value, body: Subgraph
) -> list[Value]:
    _require_outputs(body, 1 + len(states))
    # Exporters pass weights as states. As outer values they are packed once, and never copied.
    constant = {n: states[n] for n in range(len(states)) if body.passed_on[1 + n] == 2 + n}
    changing = [n for n in range(len(states)) if n not in constant]

    def trip(number: Tensor, carried: Sequence[Value], outer: Sequence[Value]) -> list[Value]:
        current = dict(zip((*changing, *constant), (*carried, *outer), strict=False))
        ranks = (*body.input_ranks, 0, 0)
        go, *rest = body(
            T.reshape(number, [1] * ranks[0]),
            T.reshape(T.always(), [1] * ranks[1]),
            *(current[n] for n in range(len(states))),
            captured=outer[len(constant) :],
        )
        return [go, *(rest[n] for n in changing), *rest[len(states) :]]

    results = run_loop(
        T.constant(_NO_LIMIT, T.I64) if trips is None else scalar(T.cast(trips, T.I64), "M"),
        T.always() if start is None else as_condition(start),
        [states[n] for n in changing],
        [*constant.values(), *body.captured],
        trip,
        has_slices=body.output_count > 1 + len(states),
    )
    last = constant | dict(zip(changing, results, strict=False))
    return [*(last[n] for n in range(len(states))), *results[len(changing) :]]


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> list[Value]:
    states, scanned = _split_inputs(inputs, num_scan_inputs, body)
    axes = _one_each(scan_input_axes, len(scanned), "scan_input_axes")
    scanned = [T.move_axis(x, axis, 0) for x, axis in zip(scanned, axes, strict=True)]
    results = _scan(states, _directed(scanned, scan_input_directions), body, body.captured)
    stacks = _directed(results[len(states) :], scan_output_directions)
    axes = _one_each(scan_output_axes, len(stacks), "scan_output_axes")
    return [
        *results[: len(states)],
        *(T.move_axis(x, 0, axis) for x, axis in zip(stacks, axes, strict=True)),
    ]


@operator("Scan", since=8)
def batched_scan(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> list[Value]:
    """One scan for each row of a batch. Rows that are shorter than the rest end in zeros."""
    states, scanned = _split_inputs(inputs, num_scan_inputs, body)
    batch, longest = _common_size(inputs, 0), _common_size(scanned, 1)
    batched = [*inputs] if lengths is None else [*inputs, lengths]

    def scan_row(row: Tensor, _: Sequence[Value], outer: Sequence[Value]) -> list[Value]:
        rows = [_row(as_tensor(x, "an input"), row) for x in outer[: len(batched)]]
        length = longest
        if lengths is not None:
            [wanted] = T.sizes_of(rows.pop(), "sequence_lens")
            fits = dims.at_most(0, wanted) * dims.at_most(wanted, longest)
            message = ("a sequence of ", longest, " steps cannot have the length ", wanted)
            T.require(fits, *message, error=errors.InvalidArgument)
            length = dims.clamp(wanted, 0, longest)
        steps = _directed([T.narrow(x, 0, 0, length) for x in rows[len(states) :]], directions)
        results = _scan(rows[: len(states)], steps, body, outer[len(batched) :])
        stacks = [_extended(x, longest) for x in results[len(states) :]]
        return [T.always(), *results[: len(states)], *stacks]

    outer = [*batched, *body.captured]
    return run_loop(T.from_sizes(batch), T.always(), [], outer, scan_row, has_slices=True)


def _scan(
    states: Sequence[Tensor], scanned: Sequence[Tensor], body: Subgraph, captured: Sequence[Value]
) -> list[Tensor]:
    """Along the first axis of everything, and forward."""

    def step(number: Tensor, carried: Sequence[Value], outer: Sequence[Value]) -> list[Value]:
        rows = [_row(as_tensor(x, "a scan input"), number) for x in outer[: len(scanned)]]
        return [T.always(), *body(*carried, *rows, captured=outer[len(scanned) :])]

    steps, outer = T.from_sizes(_common_size(scanned, 0)), [*scanned, *captured]
    has_slices = body.output_count > len(states)
    results = run_loop(steps, T.always(), states, outer, step, has_slices=has_slices)
    return [as_tensor(result, "a state") for result in results]


def _row(x: Tensor, number: Tensor) -> Tensor:
    if x.shape[0] == 0:  # the body never runs, but its types are needed
        return T.expand(T.zero(x.dtype), x.shape[1:])
    return T.take(x, number, 0)


def _split_inputs(
    inputs: Sequence[Tensor], scanned: int, body: Subgraph
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    message = f"num_scan_inputs must be from 1 to {len(inputs)}, but is {scanned}"
    T.require(int(1 <= scanned <= len(inputs)), message, error=errors.InvalidGraph)
    _require_outputs(body, len(inputs) - scanned)
    return inputs[:-scanned], inputs[-scanned:]


def _require_outputs(body: Subgraph, least: int) -> None:
    message = f"its body must have at least {least} outputs, but has {body.output_count}"
    T.require(int(body.output_count >= least), message, error=errors.InvalidGraph)


def _common_size(tensors: Sequence[Tensor], axis: int) -> Size:
    first, *others = (x.shape[T.normal_axis(axis, x.rank)] for x in tensors)
    for size in others:
        T.require_equal(first, size, "the lengths of the scanned axes")
    return first


def _one_each(settings: Sequence[int] | None, count: int, what: str) -> Sequence[int]:
    if settings is None:
        return [0] * count
    message = f"{what} must have {count} entries, but has {len(settings)}"
    T.require(int(len(settings) == count), message, error=errors.InvalidGraph)
    return settings


def _directed(tensors: Sequence[Tensor], directions: Sequence[int] | None) -> list[Tensor]:
    backward = _one_each(directions, len(tensors), "the list of directions")
    return [
        T.narrow(x, 0, x.shape[0] - 1, x.shape[0], -1) if reverse else x
        for x, reverse in zip(tensors, backward, strict=True)
    ]


def _extended(x: Tensor, length: Size) -> Tensor:
    none = [0] * x.rank
    return T.pad(x, none, [length - x.shape[0], *none[1:]], T.zero(x.dtype))
