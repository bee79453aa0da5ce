"""Finding the keys at either end of a row of attention that a mask hides.

The row program is asked what it would make of the most extreme scores. If even those leave a key
far below another, the key's weight is exactly 0, whatever its score is.
"""

from dataclasses import dataclass

import numpy as np

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.kernels import expr as E
from onnxjit.kernels import strides
from onnxjit.kernels.point import Point
from onnxjit.kernels.softmax import ZERO, Softmax

_LARGEST_SCORE = 1e20
_HIDDEN, _VISIBLE = -1e35, -1e30
_LONGEST_SQUARED = 1e19
"""Vectors with squared lengths below this have no product beyond the largest score."""


@dataclass(frozen=True)
class Mask:
    highest: E.Expr
    lowest: E.Expr
    """The bounds of what the softmax is given for a key."""
    key: Symbol

    @staticmethod
    def over(softmax: Softmax, score: E.Given) -> Mask | None:
        """If something besides the score depends on the key."""
        logit, key = softmax.logit, softmax.key
        vanishes = _vanishes_with(softmax.weights, softmax.exponential, key)
        if not (vanishes and _is_monotonic(logit, score)):
            return None
        ends = tuple(_at_score(logit, score, sign * _LARGEST_SCORE) for sign in (1, -1))
        if key not in ends[0].symbols:
            return None
        return Mask(E.Apply(k.F32, "max", ends), E.Apply(k.F32, "min", ends), key)

    def start_of_view(self, point: Point) -> k.Value:
        """How many of this row's first keys to skip: whole vectors."""
        keys, lanes = point.job.size(self.key.extent), k.current_target().lanes
        start, is_visible = k.Variable(0), k.Variable(False)
        point.hoist(self.highest, [self.key])
        with k.forever() as leave_if:
            leave_if(start.value >= keys)
            stop = k.smaller(start.value + lanes, keys)
            leave_if(~self._are_hidden(point, start.value, stop, is_visible))
            start.value = stop
        # With nothing well in view, the hidden keys share the weight.
        return k.select(is_visible.value, start.value, 0)

    def end_of_view(self, point: Point) -> k.Value:
        """How many of this row's keys to keep: whole vectors, or else all of them."""
        keys, lanes = point.job.size(self.key.extent), k.current_target().lanes
        end, is_visible = k.Variable(keys), k.Variable(False)
        point.hoist(self.highest, [self.key])
        with k.forever() as leave_if:
            leave_if(end.value <= 0)
            start = (end.value - 1) & -lanes
            leave_if(~self._are_hidden(point, start, end.value, is_visible))
            end.value = start
        return k.select(is_visible.value, end.value, keys)

    def _are_hidden(
        self, point: Point, start: k.Value, stop: k.Integer, is_visible: k.Variable
    ) -> k.Value:
        """Sets `is_visible` if any of these keys is well in view."""
        are_hidden = k.Variable(True)
        for here in point.between(self.key, start, stop, k.current_target().lanes):
            are_hidden.value &= ~_in_any_lane(here, ~(here.value(self.highest) < _HIDDEN))
            is_visible.value |= _in_any_lane(here, here.value(self.lowest) > _VISIBLE)
        return are_hidden.value


def is_moderate(point: Point, element: E.Expr, loops: tuple[Symbol, ...]) -> k.Value:
    """Whether these elements are finite and not vast. A hidden NaN would still reach the result."""
    order = strides.by_falling_stride(loops, strides.main_strides(element, loops))
    squares = E.Fold(k.F32, "add", tuple(order), E.Apply(k.F32, "mul", (element, element)))
    return point.value(squares) < _LONGEST_SQUARED


def _in_any_lane(point: Point, holds: k.Value) -> k.Value:
    return k.any_lane(holds if point.lanes.mask is None else holds & point.lanes.mask)


def _at_score(logit: E.Expr, score: E.Given, value: float) -> E.Expr:
    number = E.Literal(k.F32, np.float32(value).tobytes())
    return E.transform(logit, lambda part: number if part is score else part)


def _is_monotonic(part: E.Expr, score: E.Given) -> bool:
    if part is score or score not in E.walk(part):
        return True
    if not isinstance(part, E.Apply):
        return False
    varying = [n for n, operand in enumerate(part.operands) if score in E.walk(operand)]
    allowed = {
        "add": (0, 1),
        "sub": (0, 1),
        "mul": (0, 1),
        "div": (0,),
        "tanh": (0,),
        "where": (1, 2),
    }
    return (
        len(varying) == 1
        and varying[0] in allowed.get(part.name, ())
        and _is_monotonic(part.operands[varying[0]], score)
    )


def _vanishes_with(part: E.Expr, exponential: E.Expr, key: Symbol) -> bool:
    """Whether `part` is 0 where the exponential is, in any row that has a finite result."""
    if part is exponential or part is ZERO:
        return True
    if not isinstance(part, E.Apply):
        return False
    if part.name == "where":
        return all(_vanishes_with(side, exponential, key) for side in part.operands[1:])
    first, *others = part.operands
    is_scaling = part.name in ("mul", "div") and all(key not in other.symbols for other in others)
    return is_scaling and _vanishes_with(first, exponential, key)
