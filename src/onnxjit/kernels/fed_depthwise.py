"""A depthwise convolution that computes its own input, a few lines at a time.

That input is the largest tensor of an inverted residual block. Here it never leaves the cache: it
slides through a *window* of lines. Neighbouring tasks both compute the lines that they share, so
this pays only for large images on few threads. Otherwise the feeder runs first, as its own step.
"""

from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.kernels import expr as E
from onnxjit.kernels.base import CACHED_BYTES, THREADS, Job, Kernel
from onnxjit.kernels.depthwise import Depthwise
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.tile import CACHE_LINE

_WINDOW_BYTES = 256 << 10
_LINES_PER_SHARED_LINE = 8


@dataclass(frozen=True)
class Lines:
    """How the lines of a convolution's result come from those of its input."""

    images: Size
    height: Size
    width: Size
    pixel_bytes: int
    result_height: Size
    stride: int
    before: Size
    span: int
    """From the first line that a filter reads, to its last."""

    @property
    def line_bytes(self) -> Size:
        return self.width * self.pixel_bytes

    @property
    def most_tasks(self) -> Size:
        shared = max(self.span - self.stride, 1)
        return self.images * self.height // (_LINES_PER_SHARED_LINE * shared)

    @property
    def should_slide(self) -> Size:
        is_large = dims.at_most(THREADS * CACHED_BYTES, self.images * self.height * self.line_bytes)
        return is_large * dims.at_most(THREADS, self.most_tasks)


@dataclass(frozen=True)
class FedDepthwise(Kernel):
    feeder: Gemm
    depthwise: Depthwise
    lines: Lines

    @property
    def store(self) -> E.Store:
        return self.depthwise.store

    def tasks(self) -> Size:
        shared = dims.minimum(self.lines.most_tasks // (4 * THREADS), 4)
        sliding = dims.minimum(self.depthwise.line.extent, THREADS * dims.maximum(shared, 1))
        return dims.choose(self.lines.should_slide, sliding, self.depthwise.tasks())

    def operations(self) -> Size:
        return self.depthwise.operations() + self.lines.should_slide * self.feeder.operations()

    def scratch_bytes(self) -> Size:
        return self._window_offset + self._window_lines * self.lines.line_bytes

    def emit(self, job: Job) -> None:
        runs, slides = (
            job.size(self.depthwise.runs),
            k.as_value(job.size(self.lines.should_slide)).ne(0),
        )
        slot, line_bytes = self.depthwise.pixel.slot, job.size(self.lines.line_bytes)
        first, end = (
            k.select(slides, by_line * runs, by_run)
            for by_line, by_run in zip(
                job.share(self.depthwise.line.extent), job.share(self.depthwise.units), strict=True
            )
        )
        window = job.scratch(k.U8, self._window_offset)
        unit, held = k.Variable(first), (k.Variable(0), k.Variable(0))
        with k.forever() as leave_if:
            leave_if(unit.value >= end)
            stop = k.Variable(end)
            with k.when(slides):
                line = k.quotient(unit.value, runs)
                stop.value = self._slide(job, held, line, k.quotient(end, runs)) * runs
            source = k.select_pointer(
                slides, window + -(held[0].value * line_bytes), job.buffer(slot, k.U8)
            )
            self.depthwise.emit_units(job.with_buffer(slot, source), unit.value, stop.value)
            unit.value = stop.value

    def _slide(
        self, job: Job, held: tuple[k.Variable, k.Variable], line: k.Integer, end: k.Integer
    ) -> k.Value:
        """Fill the window for as many of these lines as it can serve, and say where those end.

        `held` is the range of input lines in the window, counted through all the images.
        """
        lines, window = self.lines, job.scratch(k.U8, self._window_offset)
        height, results, line_bytes = map(
            job.size, (lines.height, lines.result_height, lines.line_bytes)
        )
        image = k.quotient(line, results)
        at_once = job.size((self._window_lines - lines.span) // lines.stride + 1)
        stop = k.smaller(k.smaller(line + at_once, end), (image + 1) * results)
        top = (line - image * results) * lines.stride - job.size(lines.before)
        bottom = top + (stop - 1 - line) * lines.stride + lines.span
        low, high = (image * height + k.smaller(k.larger(y, 0), height) for y in (top, bottom))
        old_low, kept = held[0].value, k.larger(held[1].value - low, 0)
        with k.when(old_low < low):
            for number in k.loop(kept):
                old = window + (low - old_low + number) * line_bytes
                k.copy_bytes(window + number * line_bytes, old, line_bytes)
        held[0].value, held[1].value = k.as_value(low), k.as_value(high)
        into_window = job.with_buffer(self.feeder.store.slot, window + -(low * line_bytes))
        width = job.size(lines.width)
        self.feeder.emit_rows(into_window, (low + kept) * width, high * width)
        return k.as_value(stop)

    @property
    def _window_lines(self) -> Size:
        return dims.maximum(
            _WINDOW_BYTES // dims.maximum(self.lines.line_bytes, 1), self.lines.span
        )

    @property
    def _window_offset(self) -> Size:
        """The two kernels take turns with what lies before."""
        own = dims.maximum(self.feeder.scratch_bytes(), self.depthwise.scratch_bytes())
        return dims.round_up(own, CACHE_LINE)
