"""How minimal filtering cuts images into patches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size, Symbol
from onnxjit.kernels.base import Job
from onnxjit.kernels.minimal_filter import MinimalFilter
from onnxjit.kernels.point import Point


@dataclass(frozen=True)
class Axis:
    filter: MinimalFilter
    dilation: int
    before: Size
    source: Symbol
    """Runs over the input."""
    result: Symbol

    @property
    def patches(self) -> Size:
        """With a dilation, that many patches interleave."""
        return dims.ceildiv(self.result.extent, self.filter.outputs * self.dilation) * self.dilation

    @property
    def may_be_all_padding(self) -> bool:
        """Whether there can be results although the input is empty."""
        surplus = self.result.extent - self.source.extent
        return not (dims.is_nonnegative(-surplus) or dims.is_nonnegative(self.source.most))

    def first_output(self, patch: Size) -> Size:
        return patch + patch // self.dilation * (self.dilation * (self.filter.outputs - 1))

    def locate(
        self, job: Job, first_output: k.Integer, offset: k.Integer
    ) -> tuple[k.Value, k.Value]:
        """A position in the input that is safe to read, and whether it is the one asked for."""
        position = k.as_value(first_output + offset * self.dilation - job.size(self.before))
        is_inside = position.view(k.U64) < k.as_value(job.size(self.source.extent)).view(k.U64)
        return k.select(is_inside, position, 0), is_inside

    def outputs_inside(self, job: Job, first_output: k.Integer) -> k.Integer:
        if self.result.extent % (self.filter.outputs * self.dilation) == 0:
            return self.filter.outputs
        left = k.larger(job.size(self.result.extent) - first_output, 0)
        return k.smaller(self.filter.outputs, k.ceildiv(left, self.dilation))


@dataclass(frozen=True)
class Patch:
    point: Point
    """Knows the image."""
    top: k.Integer
    left: k.Integer
    number: k.Integer
    """Within its block."""


@dataclass(frozen=True)
class Patches:
    image: Symbol
    down: Axis
    across: Axis

    @cached_property
    def count(self) -> Size:
        return dims.product(self._shape)

    def between(self, origin: Point, start: k.Integer, stop: k.Integer) -> Iterator[Patch]:
        patch = dims.counter("patch", self.count)
        image, down, across = dims.unflatten_index(patch, self._shape)
        for number in k.loop(start, stop):
            place = origin.at({patch: number})
            yield Patch(
                origin.at({self.image: place.size(image)}),
                place.size(self.down.first_output(down)),
                place.size(self.across.first_output(across)),
                number - start,
            )

    def outputs(self, patch: Patch) -> Iterator[Point]:
        """Emit a loop over them, even those past the image's edge."""
        for row in k.loop(self.down.filter.outputs):
            line = patch.point.at({self.down.result: patch.top + row * self.down.dilation})
            for column in k.loop(self.across.filter.outputs):
                yield line.at({self.across.result: patch.left + column * self.across.dilation})

    def new_inputs(self, patch: Patch) -> Iterator[Point]:
        """Emit a loop over those that no earlier patch reads."""
        down, across, job = self.down, self.across, patch.point.job
        for row in k.loop(down.filter.taps - 1, down.filter.points):
            line = patch.point.at({down.source: down.locate(job, patch.top, row)[0]})
            for column in k.loop(across.filter.taps - 1, across.filter.points):
                yield line.at({across.source: across.locate(job, patch.left, column)[0]})

    @property
    def _shape(self) -> dims.Shape:
        return self.image.extent, self.down.patches, self.across.patches
