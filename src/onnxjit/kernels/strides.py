"""How an expression moves through memory as its loops run."""

import math
from collections.abc import Iterable, Sequence

from onnxjit import dims
from onnxjit.dims import Size, Symbol
from onnxjit.dims.functions import Max, Min, Quotient
from onnxjit.dims.polynomial import Atom, terms_of
from onnxjit.kernels import expr
from onnxjit.kernels.expr import Expr, Let, Load

_ANY_STEP = -math.inf, math.inf


def lane_pattern(offset: Size, loop: Symbol, width: int) -> list[int] | None:
    """How far each lane lies from the first, if that is the same for every such vector."""
    if isinstance(stride := dims.stride_along(offset, loop), int):
        return [lane * stride for lane in range(width)]
    start = dims.symbol("#block") * width
    first, pattern = dims.substitute(offset, {loop: start}), [0]
    for lane in range(1, width):
        distance = dims.substitute(offset, {loop: start + lane}) - first
        if not isinstance(distance, int):
            return None
        pattern.append(distance)
    return pattern


def step_range(size: Size, loop: Symbol) -> tuple[float, float]:
    """Bounds on how much `size` changes in one step of `loop`."""
    low, high = 0.0, 0.0
    for monomial, coefficient in terms_of(size).items():
        moving = [atom for atom in monomial if loop in atom.symbols]
        if len(moving) > 1:
            return _ANY_STEP
        if moving:
            factor = coefficient * dims.product(a for a in monomial if a is not moving[0])
            if max(map(abs, dims.bounds(factor))) > 2**512:  # a float could not hold it
                return _ANY_STEP
            corners = [
                a * b if a and b else 0
                for a in dims.bounds(factor)
                for b in _steps_of(moving[0], loop)
            ]
            low, high = low + min(corners), high + max(corners)
    return low, high


def _steps_of(atom: Atom, loop: Symbol) -> tuple[float, float]:
    match atom:
        case Symbol():
            return 1, 1
        case Min() | Max():
            lows, highs = zip(*(step_range(size, loop) for size in atom.arguments), strict=True)
            return min(lows), max(highs)
        case Quotient(arguments=(dividend, divisor)) if loop not in dims.symbols_of(divisor):
            low, high = step_range(dividend, loop)
            return min(low, 0), max(high, 0)
    return _ANY_STEP


def typical_stride(offset: Size, loop: Symbol) -> float:
    """The mean distance that `offset` moves in a step of `loop`."""
    stride = dims.stride_along(offset, loop)
    if stride is not None:
        return abs(dims.typical(stride))
    steps = max(1, min(loop.typical, 8))
    first, last = (dims.typical(dims.substitute(offset, {loop: n})) for n in (0, steps))
    return abs(last - first) / steps


def main_strides(value: Expr, loops: Iterable[Symbol]) -> dict[Symbol, float]:
    """The strides of the load that covers the most memory, for the loops that it depends on."""
    loops = list(loops)
    gathered = {part.symbol: part.value for part in expr.walk(value) if isinstance(part, Let)}

    def strides(load: Load) -> dict[Symbol, float]:
        result: dict[Symbol, float] = {}
        # A loop that moves a gathered index has that index's stride, unless it has its own.
        for symbol in sorted(
            load.symbols, key=lambda symbol: (symbol not in gathered, symbol.serial)
        ):
            movers = gathered[symbol].symbols if symbol in gathered else {symbol}
            result |= {
                loop: typical_stride(load.offset, symbol) for loop in loops if loop in movers
            }
        return result

    def coverage(steps: dict[Symbol, float]) -> tuple[int, int]:
        return trips(steps), sum(map(bool, steps.values()))

    return max(map(strides, expr.loads(value)), key=coverage, default={})


def densest(strides: dict[Symbol, float]) -> Symbol | None:
    """The loop that walks through neighbouring elements, if there is one."""
    return next((loop for loop, stride in strides.items() if 0 < stride <= 1), None)


def by_falling_stride(loops: Sequence[Symbol], strides: dict[Symbol, float]) -> list[Symbol]:
    """Loops without a stride keep their places."""
    ranked = iter(sorted((loop for loop in loops if loop in strides), key=lambda v: -strides[v]))
    return [next(ranked) if loop in strides else loop for loop in loops]


def trips(loops: Iterable[Symbol]) -> int:
    return dims.typical(dims.product(loop.typical + 1 for loop in loops))
