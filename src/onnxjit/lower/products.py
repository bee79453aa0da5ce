"""Choosing and setting up the kernel of a matrix product."""

from onnxjit import dims
from onnxjit.fuse.graph import Demand
from onnxjit.fuse.groups import Group
from onnxjit.jit import Target
from onnxjit.kernels.gemm import Gemm
from onnxjit.kernels.left_rows import Rows, run_of
from onnxjit.kernels.panels import Computed, Packed, Panels
from onnxjit.kernels.products import Product
from onnxjit.kernels.routed_gemm import RoutedGemm
from onnxjit.kernels.slabs import MatrixKernel
from onnxjit.kernels.tile import Tile
from onnxjit.lower.crossing import Crossing
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.product_plans import Factors, Plan, plan_product
from onnxjit.lower.prologue import computed_rows, rounded_rows, stored_rows, suits_a_prologue
from onnxjit.lower.steps import Launch
from onnxjit.lower.storage import Storage
from onnxjit.lower.weights import blocks_for_rounding, matrix_panels, product_with
from onnxjit.tensor.contraction import RoutedMatMul
from onnxjit.tuning.cpu import Choice


def lower_matmul(storage: Storage, choice: Choice, *, group: Group, target: Target) -> Launch:
    kind = _RoutedProduct if isinstance(group.path[0].op, RoutedMatMul) else _Product
    return kind(storage, choice, group, target).launch()


class _Product:
    def __init__(self, storage: Storage, choice: Choice, group: Group, target: Target) -> None:
        self.storage, self.choice, self.group, self.target = storage, choice, group, target
        self.reader, self.product = storage.reader(), group.path[0]
        self.left, self.right = self.product.sources[:2]
        *batch_shape, depth, columns = self.right.shape
        self.row_shape = self.product.shape[self.batch_axes : -1]
        self.batch = dims.counter("batch", dims.product(batch_shape))
        self.row = dims.counter("row", dims.product(self.row_shape))
        self.depth, self.column = dims.counter("depth", depth), dims.counter("column", columns)
        self.tap = dims.counter("tap", 1)
        self.matrix = dims.unflatten_index(self.batch, batch_shape)
        self.rows = *self.matrix[: self.batch_axes], *dims.unflatten_index(self.row, self.row_shape)

    @property
    def batch_axes(self) -> int:
        """Of the left operand and the result."""
        return self.right.rank - 2

    def launch(self) -> Launch:
        reader, left, right, depth = self.reader, self.left, self.right, self.depth
        if blocks := blocks_for_rounding(self.product, self.target):
            tile = self._tile(blocks.format)
            source = rounded_rows(self.storage, reader, left, self.rows, depth, blocks.format.depth)
            gemm = self._gemm(tile, source, Packed(blocks.slot(reader, tile.width)))
            return reader.launch(self._kernel(gemm, Plan(tile, right)))
        tile = self._tile(product_with(self.target, left, right))
        factors, rows = Factors(left, right, depth.extent), self.row.extent
        plan = plan_product(tile, self.choice, factors, rows, is_batched=right.rank > 2)
        if not self.batch_axes and suits_a_prologue(self.storage, left):
            source = computed_rows(reader, left, self.rows, depth)
        else:
            start = *self.rows, 0
            source = stored_rows(self.storage, reader, left, start, run_of(self.row_shape))
        panels: Panels
        if right.is_fixed:
            compresses = plan.may_compress
            panels = matrix_panels(reader, plan.tile, plan.weights, rows, may_compress=compresses)
        else:
            element = reader.read(right, (*self.matrix, depth.entry, self.column.entry))
            panels = Computed(element, self.tap, depth)
        return reader.launch(self._kernel(self._gemm(plan.tile, source, panels), plan))

    def _tile(self, product: Product) -> Tile:
        return Tile.fitting(self.target, product, self.column.extent, self.choice.vectors)

    def _gemm(self, tile: Tile, source: Rows, panels: Panels) -> Gemm:
        at, loops = (*self.rows, self.column.entry), (self.batch, self.row, self.column)
        epilogue = lower_epilogue(self.storage, self.reader, self.group, at, loops, tile.lanes)
        return Gemm(tile, self.batch, self.tap, self.depth, source, panels, epilogue, self.choice)

    def _kernel(self, plain: Gemm, plan: Plan | Crossing) -> MatrixKernel:
        return plan.kernel(plain, self.reader)


class _RoutedProduct(_Product):
    """Its batch counts only the matrices on the right."""

    batch_axes = 0

    def _kernel(self, plain: Gemm, plan: Plan | Crossing) -> MatrixKernel:
        routes = self.product.sources[2]
        first = self.reader.load(routes, self.storage.stored(routes, Demand.DENSE), (0,))
        return plain.recast(RoutedGemm, routes=first)
