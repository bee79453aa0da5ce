"""Attention whose two products take bfloat16. The row program between them stays in float32."""

from dataclasses import dataclass

from onnxjit import dims
from onnxjit import jit as k
from onnxjit.dims import Size
from onnxjit.jit.dots import narrow_to_bfloats
from onnxjit.kernels.attention import Attention
from onnxjit.kernels.base import Job
from onnxjit.kernels.tile import CACHE_LINE, Tile

_AT_ONCE = CACHE_LINE // 2


@dataclass(frozen=True)
class BfloatAttention(Attention):
    """A step takes two terms, so an odd number of them is followed by a zero."""

    def scratch_bytes(self) -> Size:
        return self._copies_offset + 2 * self._block_rows * self._copy_length

    def _finish_panel(self, tile: Tile, panel: k.Pointer, terms: k.Integer) -> None:
        width = tile.width
        for first in k.loop(0, terms, 2):
            second = k.smaller(first + 1, terms - 1)
            for column in range(0, width, tile.lanes):
                low, high = (
                    narrow_to_bfloats(panel[k.Lanes(term * width + column, tile.lanes)]).to(k.U32)
                    for term in (first, second)
                )
                place = k.Lanes(k.quotient(first, 2) * width + column, tile.lanes)
                panel.view(k.U32)[place] = low | k.select(first < second, high << 16, 0)

    def _factors(self, job: Job, row: k.Integer, floats: k.Pointer, terms: k.Integer) -> k.Pointer:
        copy = job.scratch(k.U16, self._copies_offset) + row * job.size(self._copy_length)
        for lanes in k.vectors(0, terms, _AT_ONCE):
            copy[k.Lanes(lanes.start, lanes.width)] = narrow_to_bfloats(floats[lanes])
        return copy

    @property
    def _copies_offset(self) -> Size:
        return dims.round_up(super().scratch_bytes(), CACHE_LINE)

    @property
    def _copy_length(self) -> Size:
        return dims.round_up(dims.maximum(self._row_stride, self.depth.extent), _AT_ONCE)
