"""From a block to its steps on a GPU: loop nests, and products for NVIDIA's libraries."""

from dataclasses import replace

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.cuda.endings import ending_of
from onnxjit.cuda.grids import WIDEST
from onnxjit.cuda.rules import Precision, apply_rules
from onnxjit.dims import Index, Size, Symbol
from onnxjit.fuse.attention import AttentionGroups
from onnxjit.fuse.graph import Demand, is_expression
from onnxjit.fuse.groups import Group, find_groups, readers_of
from onnxjit.jit import Target
from onnxjit.kernels import expr as E
from onnxjit.kernels.epilogue import Epilogue
from onnxjit.kernels.library import LibraryProduct, Window
from onnxjit.lower.block import Lowering
from onnxjit.lower.epilogue import lower_epilogue
from onnxjit.lower.placement import Weights, weight_buffer
from onnxjit.lower.reader import Reader
from onnxjit.lower.steps import Launch, Procedure
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Conv, MatMul
from onnxjit.tensor.control import Result
from onnxjit.tensor.core import Parameter, Sizes
from onnxjit.tensor.measure import Measure
from onnxjit.tensor.reduction import Accumulate
from onnxjit.tuning import Tuner


def obstacle(tensor: Tensor) -> str | None:
    """Why a GPU cannot compute it, if it cannot."""
    if tensor.dtype == T.OBJECT:
        return "it works on values that are not numbers"
    if tensor.is_fixed or is_expression(tensor) or isinstance(tensor.op, Parameter | Accumulate):
        return None
    if isinstance(tensor.op, Measure):
        is_formula = isinstance(tensor.sources[0].op, Sizes)
        return None if is_formula else "it takes a size from data"
    if isinstance(tensor.op, MatMul | Conv):
        return None if T.is_float(tensor.dtype) else "it multiplies matrices of integers"
    if isinstance(tensor.op, Result):
        return obstacle(tensor.sources[0])
    return f"the GPU has no kernel for a {type(tensor.op).__name__}"


def lower_for_gpu(block: Block, target: Target, precision: Precision) -> Procedure:
    """The symbols that the block defines must be given their values beforehand."""
    with T.tracing():
        block = apply_rules(replace(block, definers=()), precision)
        return _GpuLowering(block, Weights(), target, Tuner(), block.checks).procedure()


class _GpuLowering(Lowering):
    def _fuse(self) -> tuple[dict[Tensor, Group], dict[Group, AttentionGroups]]:
        """An epilogue may cost a kernel of its own, so a row program that can do it does."""
        groups = find_groups(self.graph)
        readers = readers_of(groups.values())
        bare = {
            group.path[0]
            for root, group in groups.items()
            if len(group.path) > 1 and root not in self.graph.demands
            if [reader.has_folds for reader in readers.get(root, ())] == [True]
        }
        return find_groups(self.graph, bare) if bare else groups, {}

    def _contraction(self, group: Group) -> Launch:
        op, reader = group.path[0].op, self.storage.reader()
        if isinstance(op, Conv):
            return reader.launch(self._convolution(reader, group, op))
        return reader.launch(self._product(reader, group))

    def _product(self, reader: Reader, group: Group) -> LibraryProduct:
        product = group.path[0]
        left, right = product.sources
        matrix, row_shape = dims.counters(right.shape[:-2], "b"), product.shape[right.rank - 2 : -1]
        row, depth, column = _loops(dims.product(row_shape), *right.shape[-2:])
        rows = (*matrix, *dims.unflatten_index(row, row_shape))
        batch = tuple(entry for entry in matrix if isinstance(entry, Symbol))
        return LibraryProduct(
            batch,
            depth,
            self._operand(reader, left, (*rows, depth.entry)),
            self._operand(reader, right, (*matrix, depth.entry, column.entry)),
            self._epilogue(reader, group, (*rows, column.entry), (*batch, row, column)),
        )

    def _convolution(self, reader: Reader, group: Group, op: Conv) -> LibraryProduct:
        """The product of patches and filters, with a matrix for each group of channels."""
        conv = group.path[0]
        image, filters, _ = conv.sources
        *kernel, channels, count = filters.shape
        row, depth, column = _loops(
            dims.product(conv.shape[:-1]), dims.product(filters.shape[:-1]), count // op.groups
        )
        [part] = dims.counters([op.groups], "b")
        batch = (part,) if isinstance(part, Symbol) else ()
        pixel = dims.unflatten_index(row, conv.shape[:-1])
        *tap, channel = dims.unflatten_index(depth, (*kernel, channels))
        number = part * column.extent + column.entry

        placement, window = self.storage.stored(image, Demand.ROWS), None
        if placement.meets(Demand.DENSE, image.shape):
            slot = reader.slot(placement.buffer)
            window = Window(op, slot, image.shape, filters.shape, conv.shape)
        patches = op.patches(conv.shape, *conv.sources)
        by_filter = T.move_axis(filters, -1, 0)  # as cuDNN wants them
        if filters.is_fixed:
            self.storage.stored(by_filter, Demand.DENSE)
        return LibraryProduct(
            batch,
            depth,
            reader.read(patches, (*pixel, *tap, part * channels + channel)),
            reader.read(by_filter, (number, *tap, channel)),
            self._epilogue(reader, group, (*pixel, number), (*batch, row, column)),
            window,
        )

    def _epilogue(
        self, reader: Reader, group: Group, at: Index, loops: tuple[Symbol, ...]
    ) -> Epilogue:
        """cuBLAS adds a bias only if that has the type of the result, which may be float16."""
        epilogue = lower_epilogue(self.storage, reader, group, at, loops, WIDEST)
        ending, store = ending_of(epilogue), epilogue.store
        if not (
            ending and (bias := ending.bias) and (bias.dtype, store.value.dtype) == (T.F32, T.U16)
        ):
            return epilogue
        buffer = reader.buffer(bias.slot)
        if buffer.contents is None:
            return epilogue
        halves = reader.slot(weight_buffer(buffer.contents.astype(T.F16)))
        rounded = E.Apply(T.F32, "from_half", (E.Load(T.U16, halves, bias.offset),))
        value = E.transform(store.value, lambda part: rounded if part is bias else part)
        return replace(epilogue, store=replace(store, value=value))

    def _operand(self, reader: Reader, tensor: Tensor, index: Index) -> E.Expr:
        """Weights that would have to be decoded in each run are decoded now."""
        if tensor.is_fixed and not isinstance(self.storage.element(tensor)[2], E.Load):
            self.storage.stored(tensor, Demand.ANY)
        return reader.read(tensor, index)


def _loops(rows: Size, depth: Size, columns: Size) -> tuple[Symbol, Symbol, Symbol]:
    return dims.counter("row", rows), dims.counter("depth", depth), dims.counter("column", columns)
