"""Recognizing a softmax in attention's row program, and computing it *online*.

Online, keys come a span at a time. Exponentials are taken from the highest logit so far, and what
has been summed is scaled down when that rises. Only the finished sums are divided by the total.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxjit import jit as k
from onnxjit.dims import Symbol
from onnxjit.jit.elementary import decay
from onnxjit.kernels import expr as E
from onnxjit.kernels.point import Point

ZERO, _ONE = (E.Literal(k.F32, np.float32(number).tobytes()) for number in (0, 1))
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Softmax:
    weights: E.Expr
    peak: E.Fold
    total: E.Fold
    key: Symbol

    @staticmethod
    def within(weights: E.Expr, key: Symbol) -> Softmax | None:
        folds = E.folds(weights)
        if [(fold.name, fold.loops) for fold in folds] != [("fmax", (key,)), ("add", (key,))]:
            return None
        peak, total = folds
        exponential = E.Apply(k.F32, "decay", (E.Apply(k.F32, "sub", (peak.body, peak)),))
        return Softmax(weights, peak, total, key) if total.body is exponential else None

    @property
    def logit(self) -> E.Expr:
        return self.peak.body

    @property
    def exponential(self) -> E.Expr:
        return self.total.body

    @cached_property
    def scale(self) -> E.Expr | None:
        """What turns each exponential into its weight, if that is the same for a whole row."""
        return self._scale_in(self.weights)

    def _scale_in(self, part: E.Expr) -> E.Expr | None:
        match part:
            case _ if part is self.exponential:
                return _ONE
            case E.Apply(name="mul" | "div", operands=(x, by)) if self.key not in by.symbols:
                scale = self._scale_in(x)
                return scale and E.Apply(k.F32, part.name, (scale, by))
            case E.Apply(name="where", operands=(_, _, x)) if part is _without_nan(x):
                scale = self._scale_in(x)
                return scale and _without_nan(scale)
        return None


def _without_nan(x: E.Expr) -> E.Expr:
    is_nan = E.Apply(k.BOOL, "not", (E.Apply(k.BOOL, "eq", (x, x)),))
    return E.Apply(k.F32, "where", (is_nan, ZERO, x))


class OnlineRows:
    """The running peak and total of each row in a block."""

    def __init__(self, softmax: Softmax, rows: int) -> None:
        self._softmax = softmax
        self._peaks, self._totals = k.stack(k.F32, rows), k.stack(k.F32, rows)
        self._old_peaks = k.stack(k.F32, rows)

    def restart(self, rows: k.Integer) -> None:
        for row in k.loop(rows):
            self._peaks[row], self._totals[row] = -_LARGEST, 0

    def find_peak(self, point: Point, row: k.Integer, scores: k.Pointer) -> None:
        """Replace the span's scores with logits."""
        point.kept = {self._softmax.logit: scores}
        self._old_peaks[row] = old = self._peaks[row]
        self._peaks[row] = k.at_most(k.at_least(old, point.value(self._softmax.peak)), _LARGEST)

    def exponentiate(self, point: Point, row: k.Integer, logits: k.Pointer) -> k.Value:
        """Replace the span's logits with exponentials, and give the factor for earlier sums."""
        softmax, peak = self._softmax, self._peaks[row]
        point.kept, point.filled = {softmax.exponential: logits}, {softmax.logit: logits}
        point.give(softmax.peak, peak)
        factor = decay(self._old_peaks[row] - peak)
        self._totals[row] = total = k.fma(self._totals[row], factor, point.value(softmax.total))
        # A model may replace such a row's weights with zeros, so its sums must stay clean.
        with k.when(~(total < np.inf)):
            for here in point.over(softmax.key):
                logits[here.lanes.start] = 0
        return factor

    def scale(self, point: Point, row: k.Integer) -> k.Value:
        """For a row's finished sums."""
        softmax, total = self._softmax, self._totals[row]
        assert softmax.scale is not None
        point.give(softmax.peak, self._peaks[row])
        point.give(softmax.total, k.select((total > 0) & (total < np.inf), total, np.nan))
        return point.value(softmax.scale)
