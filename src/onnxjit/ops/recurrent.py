"""Recurrent layers. The inputs of all steps are projected at once; a loop does the rest."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.dims import Shape, Size
from onnxjit.ops.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    relu,
    softplus,
    softsign,
    thresholded_relu,
)
from onnxjit.ops.arguments import require_attribute, require_one_of, require_rank, require_shape
from onnxjit.ops.matrices import transposed
from onnxjit.ops.quantization import dequantize, dynamic_quantize_linear
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

type Activation = Callable[[Tensor], Tensor]
type Weights = Mapping[str, Tensor]
type Step = Callable[[Tensor, Sequence[Tensor], Weights], Sequence[Tensor]]
"""From one step's projected input, the states and the weights, to the next states."""

# Each function, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "sigmoid": (T.sigmoid, ()),
    "tanh": (T.tanh, ()),
    "relu": (relu, ()),
    "softsign": (softsign, ()),
    "softplus": (softplus, ()),
    "leakyrelu": (lambda a, x: leaky_relu(x, alpha=a), (0.01,)),
    "thresholdedrelu": (lambda a, x: thresholded_relu(x, alpha=a), (1.0,)),
    "elu": (lambda a, x: elu(x, alpha=a), (1.0,)),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: a * T.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: hard_sigmoid(x, alpha=a, beta=b), (0.2, 0.5)),
}


class _Cell(NamedTuple):
    """One direction of a layer."""

    step: Step
    bias: Tensor
    """What is added to the projected input."""
    weights: Weights


@dataclass(frozen=True)
class _Layer:
    """The attributes that all recurrent operators have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    is_quantized: bool = False
    """No attribute: whether the input and the hidden states are rounded to bytes."""

    @property
    def backwards(self) -> list[bool]:
        require_one_of("direction", self.direction, ("forward", "reverse", "bidirectional"))
        return [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]

    def functions(self, *defaults: str) -> Iterator[list[Activation]]:
        """The activations of each direction."""
        needed = len(defaults) * len(self.backwards)
        names = [name.lower() for name in self.activations or defaults * 2]
        require_attribute(len(names) >= needed, f"expected {needed} activations, got {len(names)}")
        given = iter(self.activation_alpha), iter(self.activation_beta)
        functions: list[Activation] = []
        for name in names[:needed]:
            require_one_of("an activation", name, _ACTIVATIONS)
            function, usual = _ACTIVATIONS[name]
            functions.append(partial(function, *map(next, given, usual, strict=False)))
        return (functions[i : i + len(defaults)] for i in range(0, needed, len(defaults)))

    def clipped(self, x: Tensor) -> Tensor:
        return x if self.clip is None else T.clip(x, -self.clip, self.clip)

    def rounded(self, hidden: Tensor) -> Tensor:
        """With a scale for each part of the batch, as ONNX Runtime has one for each thread's."""
        return dequantize(*dynamic_quantize_linear(hidden)) if self.is_quantized else hidden

    def per_direction(
        self, x: Tensor | None, what: str, shape: Shape, like: Tensor
    ) -> list[Tensor]:
        """Each direction's slice, of this `shape`, of an input; zeros if it is absent."""
        shape, dtype = (len(self.backwards), *shape), T.computed(like.dtype)
        if x is None:
            return [T.full(shape[1:], 0, dtype)] * len(self.backwards)
        x = T.cast(require_shape(x, shape, what), dtype)
        return [T.take(x, T.constant(i), 0) for i in range(len(self.backwards))]

    def weights(self, r: Tensor, b: Tensor | None, gates: int) -> Iterator[tuple[Tensor, ...]]:
        """For each direction: R, ready to multiply by, and the biases of input and recurrence."""
        width = self.width(r)
        matrices = self.per_direction(r, "R", (gates * width, width), r)
        biases = self.per_direction(b, "B", (2 * gates * width,), r)
        return ((transposed(m), *_split(b, 2)) for m, b in zip(matrices, biases, strict=True))

    def width(self, r: Tensor) -> Size:
        require_rank(r, 3, "R")
        return self.hidden_size or r.shape[2]

    def run(
        self,
        x: Tensor,
        w: Tensor,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
        cells: Sequence[_Cell],
    ) -> list[Tensor]:
        """The hidden states of all steps, then the last value of each state."""
        require_rank(x, 3, "X")
        x, directions = self._batch_first(x), len(cells)
        (batch, steps, depth), width = x.shape, cells[0].weights["r"].shape[0]
        matrices = self.per_direction(w, "W", (cells[0].bias.size, depth), x)
        given = self._input_by_rows(T.cast(x, dtype := matrices[0].dtype))
        shape = (batch, directions, width) if self.layout else (directions, batch, width)
        for number, state in enumerate(initial):
            if state is not None:
                state = require_shape(state, shape, "an initial state")
                given[f"state {number}"] = T.cast(self._batch_first(state), dtype)
        if lengths is not None:
            given["ends"] = _checked_lengths(lengths, steps, batch)

        def sweep(arguments: Sequence[Tensor]) -> list[Tensor]:
            own = dict(zip(given, arguments, strict=True))
            in_time = T.move_axis(self._input_in(own), 0, 1)
            zeros = T.full((in_time.shape[1], directions, width), 0, dtype)
            starts = [own.get(f"state {number}", zeros) for number in range(len(initial))]
            results = []
            for i, (cell, matrix) in enumerate(zip(cells, matrices, strict=True)):
                projected = T.matmul(in_time, transposed(matrix)) + cell.bias
                states = [T.take(start, T.constant(i), 1) for start in starts]
                results.append(_sweep(cell, projected, states, own.get("ends"), self.backwards[i]))
            y, *lasts = (_stack(each, -2) for each in zip(*results, strict=True))
            return [T.move_axis(y, 0, 1), *lasts]

        weights = (x for cell in cells for x in (cell.bias, *cell.weights.values(), *matrices))
        has_parts = steps != 1 and all(x.is_fixed for x in weights)
        arguments = list(given.values())
        y, *lasts = T.by_rows(arguments, sweep) if has_parts else sweep(arguments)
        y = y if self.layout else T.move_axis(y, 0, 2)
        return [T.cast(t, x.dtype) for t in (y, *map(self._batch_first, lasts))]

    def _input_by_rows(self, x: Tensor) -> dict[str, Tensor]:
        """It is quantized as a whole, so each row carries the same scale and zero point."""
        if not self.is_quantized:
            return {"x": x}
        codes, *coding = dynamic_quantize_linear(x)
        scale, zero_point = (T.expand(each, x.shape[:1]) for each in coding)
        return {"x": codes, "scale": scale, "zero point": zero_point}

    def _input_in(self, rows: Mapping[str, Tensor]) -> Tensor:
        if not self.is_quantized:
            return rows["x"]
        scale, zero_point = (T.reduce("max", rows[name], [0]) for name in ("scale", "zero point"))
        return dequantize(rows["x"], scale, zero_point)

    def _batch_first(self, x: Tensor) -> Tensor:
        """Or back again."""
        return x if self.layout else T.move_axis(x, 0, 1)


@operator("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    layer = _Layer(**attributes)

    def cell(functions: Sequence[Activation], r: Tensor, wb: Tensor, rb: Tensor) -> _Cell:
        def step(projected: Tensor, states: Sequence[Tensor], weights: Weights) -> list[Tensor]:
            return [functions[0](layer.clipped(projected + T.matmul(states[0], weights["r"])))]

        return _Cell(step, wb + rb, {"r": r})

    directions = zip(layer.functions("Tanh"), layer.weights(r, b, 1), strict=True)
    return layer.run(x, w, lengths, [initial_h], [cell(f, *weights) for f, weights in directions])


@operator("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    layer = _Layer(**attributes)

    def cell(functions: Sequence[Activation], r: Tensor, wb: Tensor, rb: Tensor) -> _Cell:
        def step(projected: Tensor, states: Sequence[Tensor], weights: Weights) -> list[Tensor]:
            [h], (f, g) = states, functions
            own = _split(projected, 3)
            recurrent = _split(T.matmul(h, weights["r"]), 3 if linear_before_reset else 2)
            update, reset = (f(layer.clipped(own[i] + recurrent[i])) for i in range(2))
            if linear_before_reset:
                recalled = reset * (recurrent[2] + weights["late"])
            else:
                recalled = T.matmul(reset * h, weights["late"])
            return [(1 - update) * g(layer.clipped(own[2] + recalled)) + update * h]

        if linear_before_reset:
            *early, late = _split(rb, 3)
            bias = wb + T.concat([*early, T.full(late.shape, 0, late.dtype)], 0)
            return _Cell(step, bias, {"r": r, "late": late})
        early_columns = T.narrow(r, 1, 0, 2 * r.shape[0])
        return _Cell(step, wb + rb, {"r": early_columns, "late": _split(r, 3)[2]})

    directions = zip(layer.functions("Sigmoid", "Tanh"), layer.weights(r, b, 3), strict=True)
    return layer.run(x, w, lengths, [initial_h], [cell(f, *weights) for f, weights in directions])


@operator("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    layer = _Layer(**attributes)

    def cell(
        functions: Sequence[Activation], p: Tensor, r: Tensor, wb: Tensor, rb: Tensor
    ) -> _Cell:
        def step(projected: Tensor, states: Sequence[Tensor], weights: Weights) -> list[Tensor]:
            (hidden, memory), (f, g, h) = states, functions
            sums = _split(T.matmul(layer.rounded(hidden), weights["r"]) + projected, 4)

            def gate(i: int, seen: Tensor) -> Tensor:
                total = (
                    sums[i] if peepholes is None else sums[i] + _split(weights["p"], 3)[i] * seen
                )
                return f(layer.clipped(total))

            admit = gate(0, memory)
            keep = 1 - admit if input_forget else gate(2, memory)
            memory = keep * memory + admit * g(layer.clipped(sums[3]))
            return [gate(1, memory) * h(memory), memory]

        return _Cell(step, wb + rb, {"r": r} if peepholes is None else {"r": r, "p": p})

    directions = zip(
        layer.functions("Sigmoid", "Tanh", "Tanh"),
        layer.per_direction(peepholes, "P", (3 * layer.width(r),), r),
        layer.weights(r, b, 4),
        strict=True,
    )
    cells = [cell(f, p, *weights) for f, p, weights in directions]
    return layer.run(x, w, lengths, [initial_h, initial_c], cells)


def _sweep(
    cell: _Cell, projected: Tensor, states: Sequence[Tensor], ends: Tensor | None, backward: bool
) -> list[Tensor]:
    """Run one direction. From its entry of `ends` on, a sequence keeps its states and emits 0."""
    steps = projected.shape[0]
    outer = {**cell.weights, "projected": projected} | ({} if ends is None else {"ends": ends})
    passed = {name: tensor for name, tensor in outer.items() if not tensor.is_fixed}

    def body(trip: Tensor, old: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
        inner = outer | dict(zip(passed, arguments, strict=True))
        time = steps - 1 - trip if backward else trip
        new = cell.step(T.take(inner["projected"], time, 0), old, inner)
        if ends is None:
            return [T.always(), *new, new[0]]
        running = time < inner["ends"]
        kept = [T.where(running, *pair) for pair in zip(new, old, strict=True)]
        return [T.always(), *kept, T.where(running, new[0], 0)]

    if steps == 0:
        return [T.full((0, *states[0].shape), 0, projected.dtype), *states]
    if steps == 1:
        _, *lasts, output = body(T.constant(0), states, list(passed.values()))
        outputs = T.unsqueeze(output, 0)
    else:
        *lasts, outputs = T.loop(T.from_sizes(steps), T.always(), states, [*passed.values()], body)
    if ends is not None:
        lasts = [T.where(ends > 0, last, 0) for last in lasts]
    return [T.narrow(outputs, 0, steps - 1, steps, -1) if backward else outputs, *lasts]


def _checked_lengths(lengths: Tensor, steps: Size, batch: Size) -> Tensor:
    T.require_equal(lengths.size, batch, "the number of sequence_lens and the batch size")
    ends = T.reshape(T.cast(lengths, T.I64), (batch, 1))
    [valid] = T.sizes_of(T.reduce("min", (ends >= 0) & (ends <= steps), [0]), "sequence_lens")
    T.require(valid, "sequence_lens must lie between 0 and ", steps, error=errors.InvalidArgument)
    return ends


def _split(x: Tensor, parts: int) -> list[Tensor]:
    width = x.shape[-1] // parts
    return [T.narrow(x, -1, part * width, width) for part in range(parts)]


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return T.concat([T.unsqueeze(part, axis) for part in parts], axis)
