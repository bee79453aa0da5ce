"""The calls that compute a contraction at given sizes.

An operand that cuBLAS cannot read in place, such as a convolution's patches, is first written out
as matrices. An epilogue that it cannot do is a kernel of its own, which reads the plain sums.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxjit import dims, errors
from onnxjit.cuda import driver
from onnxjit.cuda.blas import MOST_ALGORITHMS, Blas, Gemm
from onnxjit.cuda.dnn import Convolution, Dnn
from onnxjit.cuda.endings import Ending, ending_of
from onnxjit.cuda.launchable import Measure
from onnxjit.cuda.matrices import Strided
from onnxjit.cuda.recipes import Call, Recipe, Scratch
from onnxjit.dims import Symbol
from onnxjit.jit import F32, I64, U16, DType
from onnxjit.kernels import expr as E
from onnxjit.kernels.library import LibraryProduct
from onnxjit.kernels.nest import Nest, nest

_MOST_UNFOLDED_BYTES = 128 << 20
"""Up to here, writing out the patches for cuBLAS is faster than cuDNN in true float32."""
_HASTE_OF_TENSOR_CORES = 40
"""With those, products are so much quicker that only this many times fewer bytes pay."""
_SCATTERED_WORKSPACE = 4 << 20
_SCATTERED_ALIGNMENT = 16


@dataclass(frozen=True)
class Copy:
    """A nest that passes through scratch memory, and how that memory is read or written."""

    nest: Nest
    load: E.Load


class Product:
    """What holds for a contraction at all sizes."""

    def __init__(self, kernel: LibraryProduct) -> None:
        self.kernel, epilogue = kernel, kernel.epilogue
        batch, row, depth, column = kernel.batch, epilogue.row, kernel.depth, epilogue.column
        self.left_loops, self.right_loops = (*batch, row, depth), (*batch, depth, column)
        self.result_loops = (*batch, row, column)
        self.result = E.Load(epilogue.store.value.dtype, epilogue.store.slot, epilogue.store.offset)
        self.ending = ending_of(epilogue)
        self._finishes: dict[DType, Copy] = {}
        self._tables: dict[tuple[E.Load, ...], Nest] = {}

    @cached_property
    def left_copy(self) -> Copy:
        return _copy(self.kernel.left, self.left_loops, Scratch.LEFT)

    @cached_property
    def right_copy(self) -> Copy:
        *batch, depth, column = self.right_loops
        loops = (*batch, column, depth) if self.kernel.window else self.right_loops
        return _copy(self.kernel.right, loops, Scratch.RIGHT)

    def finish(self, dtype: DType) -> Copy:
        """The epilogue, on sums of this type."""
        if dtype not in self._finishes:
            *batch, row, column = self.result_loops
            loops = (row, *batch, column) if self.kernel.window else self.result_loops
            sums, epilogue = E.Load(dtype, Scratch.TOTALS, _flat(loops)), self.kernel.epilogue
            total = E.Apply(F32, "from_half", (sums,)) if dtype == U16 else sums
            value = E.transform(epilogue.store.value, lambda e: total if e is epilogue.total else e)
            store = E.Store(self.result.slot, self.result.offset, value)
            self._finishes[dtype] = Copy(nest(_real(loops), store), sums)
        return self._finishes[dtype]

    def table(self, *loads: E.Load) -> Nest:
        """Writes the address of each matrix of the first, and then of the others."""
        if loads not in self._tables:
            corner = dict.fromkeys((*self.left_loops[-2:], self.result_loops[-1]), 0)
            which = dims.counter("#which", len(loads))
            value: E.Expr | None = None
            for number, load in reversed(list(enumerate(loads))):
                offset = E.Position(dims.substitute(load.offset, corner) * load.dtype.itemsize)
                address = E.Apply(I64, "add", (E.Argument(I64, load.slot), offset))
                value = E.Choose(I64, (number - which,), address, value) if value else address
            assert value is not None
            loops = (which, *self.kernel.batch)
            self._tables[loads] = nest(loops, E.Store(Scratch.TABLE, _flat(loops), value))
        return self._tables[loads]


class SizedProduct:
    """Each way to compute it gives a recipe, or None if it does not apply."""

    def __init__(self, product: Product, measure: Measure, blas: Blas, dnn: Dnn) -> None:
        self._product, self._kernel, self._measure = product, product.kernel, measure
        self._blas, self._dnn = blas, dnn
        extents = [measure(loop.extent) for loop in (*product.left_loops, product.result_loops[-1])]
        *self._batch, self._rows, self._depth, self._columns = extents
        self._count = math.prod(self._batch)
        self._left = Strided.of(self._kernel.left, product.left_loops, measure)
        self._right = Strided.of(self._kernel.right, product.right_loops, measure)

    @property
    def signature(self) -> str:
        """As "float32 1x128x768x768 NN bias": matrices, rows, depth, columns, and how they lie."""
        dtype = "float16" if self._kernel.left.dtype == U16 else str(self._kernel.left.dtype)
        sizes = "x".join(map(str, (self._count, self._rows, self._depth, self._columns)))
        forms = "".join("NT"[x.is_transposed] if x else "C" for x in (self._left, self._right))
        ending = self._product.ending
        parts = ["kernel"] if ending is None else [k for k, v in vars(ending).items() if v]
        return " ".join([dtype, sizes, forms, *parts])

    def by_default(self) -> Recipe:
        if 0 in (self._count, self._rows, self._columns):
            return Recipe()
        if self._depth == 0:
            return self._of_nothing()
        unfolded = self._count * self._rows * self._depth * self._kernel.left.dtype.itemsize
        if self._kernel.left.dtype == U16 or self._blas.allows_tf32:
            unfolded *= _HASTE_OF_TENSOR_CORES
        recipe = self.by_cudnn() if not self._left and unfolded > _MOST_UNFOLDED_BYTES else None
        recipe = recipe or self.by_cublas(0, fuses=True) or self.by_cublas(0, fuses=False)
        if recipe is None:
            raise errors.EPFail(f"cuBLAS has no algorithm for the product {self.signature}")
        return recipe

    def by_cublas(self, algorithm: int, *, fuses: bool) -> Recipe | None:
        """`algorithm` is a place in cuBLAS's own ranking. `fuses` leaves the epilogue to it."""
        product, recipe, measure = self._product, Recipe(), self._measure
        if 0 in (self._count, self._rows, self._depth, self._columns):
            return None
        left = self._left or self._copied(recipe, product.left_copy, product.left_loops)
        right = self._right or self._copied(recipe, product.right_copy, product.right_loops)
        ending, finish = product.ending, None
        if not fuses:
            ending, finish = Ending(), product.finish(self._sums_dtype)
            self._reserve(recipe, finish.load, product.result_loops)
        result = Strided.of(
            finish.load if finish else product.result, product.result_loops, measure
        )
        if ending is None or result is None or result.is_transposed:
            return None
        if all(x.even_stride(self._batch) is not None for x in (left, right, result)):
            call = self._strided(recipe, algorithm, left, right, result, ending)
        else:
            call = None if algorithm else self._scattered(recipe, left, right, result, ending)
        if call is None:
            return None
        recipe.parts += [call, finish.nest] if finish else [call]
        return recipe

    def by_cudnn(self) -> Recipe | None:
        window, right, measure = self._kernel.window, self._right, self._measure
        if window is None or right is None or 0 in (self._rows, self._columns, self._depth):
            return None
        is_by_filter = (right.start, right.is_transposed, right.pitch) == (0, True, self._depth)
        if not is_by_filter or right.batch_strides not in ((), (self._columns * self._depth,)):
            return None
        op, filters = window.op, (window.filters[-1], *window.filters[:-1])
        sizes = window.image, filters, window.result, op.strides, op.dilations, op.before, op.after
        dtype = right.load.dtype
        plan = self._dnn.plan(Convolution(dtype, *(tuple(map(measure, each)) for each in sizes)))
        if plan is None:
            return None

        def call(words: Sequence[int], stream: int) -> None:
            addresses = words[window.image_slot], right.address(words), words[Scratch.TOTALS]
            plan.launch(addresses, words[Scratch.WORKSPACE], stream)

        finish = self._product.finish(dtype)
        recipe = Recipe([call, finish.nest], {Scratch.WORKSPACE: plan.workspace})
        self._reserve(recipe, finish.load, self._product.result_loops)
        return recipe

    @property
    def _sums_dtype(self) -> DType:
        """Sums with weights may be rounded to float16 early, if their result will be."""
        is_half = self._kernel.left.dtype == self._product.result.dtype == U16 and not self._batch
        return U16 if is_half else self._kernel.epilogue.total.dtype

    def _strided(
        self,
        recipe: Recipe,
        algorithm: int,
        left: Strided,
        right: Strided,
        result: Strided,
        ending: Ending,
    ) -> Call | None:
        bias, addend, batch = ending.bias, None, self._batch
        if ending.addend:
            addend = Strided.of(ending.addend, self._product.result_loops, self._measure)
            if addend is None or addend.is_transposed or addend.even_stride(batch) is None:
                return None
            if (addend.pitch, addend.batch_strides) != (result.pitch, result.batch_strides):
                return None
        if any(x and x.dtype != result.load.dtype for x in (bias, ending.addend)):
            return None
        gemm = self._gemm(left, right, result, addend, has_bias=bias is not None)
        # Asking for all of cuBLAS's proposals takes longer than for its first.
        plan = self._blas.plan(gemm, MOST_ALGORITHMS if algorithm else 1)
        if algorithm >= len(plan.workspaces):
            return None
        recipe.scratch[Scratch.WORKSPACE] = plan.workspaces[algorithm]

        def call(words: Sequence[int], stream: int) -> None:
            addresses = [x.address(words) if x else 0 for x in (left, right, result, addend)]
            addresses.append(words[bias.slot] if bias else 0)
            scale = _scale(ending, words)
            plan.launch(algorithm, scale, addresses, words[Scratch.WORKSPACE], stream)

        return call

    def _scattered(
        self, recipe: Recipe, left: Strided, right: Strided, result: Strided, ending: Ending
    ) -> Call | None:
        """The heads of several samples lie unevenly, so cuBLAS is given each one's address."""
        if ending.bias or ending.addend:
            return None
        product = self._product
        if left.load.dtype == U16:  # cuBLAS would presume more alignment than these have
            if left.alignment < _SCATTERED_ALIGNMENT and left is self._left:
                left = self._copied(recipe, product.left_copy, product.left_loops)
            if right.alignment < _SCATTERED_ALIGNMENT and right is self._right:
                right = self._copied(recipe, product.right_copy, product.right_loops)
            if result.alignment < _SCATTERED_ALIGNMENT and result.load is product.result:
                return None
        recipe.parts.append(product.table(left.load, right.load, result.load))
        recipe.scratch |= {Scratch.TABLE: 24 * self._count, Scratch.WORKSPACE: _SCATTERED_WORKSPACE}
        gemm, blas = self._gemm(left, right, result), self._blas

        def call(words: Sequence[int], stream: int) -> None:
            workspace = words[Scratch.WORKSPACE], _SCATTERED_WORKSPACE
            scale = _scale(ending, words)
            blas.multiply_scattered(gemm, scale, words[Scratch.TABLE], workspace, stream)

        return call

    def _gemm(self, *operands: Strided | None, has_bias: bool = False) -> Gemm:
        stacks = (x and x.matrices(self._batch) for x in operands)
        sizes = self._count, self._rows, self._depth, self._columns
        return Gemm(*sizes, *stacks, has_bias=has_bias)  # type: ignore[arg-type, misc]

    def _of_nothing(self) -> Recipe:
        finish, recipe = self._product.finish(self._sums_dtype), Recipe()
        self._reserve(recipe, finish.load, self._product.result_loops)
        size = recipe.scratch[Scratch.TOTALS]

        def clear(words: Sequence[int], stream: int) -> None:
            driver.fill_with_zeros(words[Scratch.TOTALS], size, stream)

        recipe.parts += clear, finish.nest
        return recipe

    def _copied(self, recipe: Recipe, copy: Copy, loops: Sequence[Symbol]) -> Strided:
        recipe.parts.append(copy.nest)
        self._reserve(recipe, copy.load, loops)
        strided = Strided.of(copy.load, loops, self._measure)
        assert strided is not None
        return strided

    def _reserve(self, recipe: Recipe, load: E.Load, loops: Sequence[Symbol]) -> None:
        count = math.prod(self._measure(loop.extent) for loop in loops)
        recipe.scratch[Scratch(load.slot)] = count * load.dtype.itemsize


def _scale(ending: Ending, words: Sequence[int]) -> float:
    match ending.scale:
        case E.Literal(dtype=dtype, bits=bits):
            return float(np.frombuffer(bits, dtype)[0])
        case E.Argument(dtype=dtype, slot=slot):
            return float(np.array([words[slot]], I64).view(dtype)[0])
    return 1


def _copy(value: E.Expr, loops: Sequence[Symbol], slot: Scratch) -> Copy:
    offset = _flat(loops)
    return Copy(nest(_real(loops), E.Store(slot, offset, value)), E.Load(value.dtype, slot, offset))


def _flat(loops: Sequence[Symbol]) -> dims.Size:
    return dims.flatten_index([loop.entry for loop in loops], [loop.extent for loop in loops])


def _real(loops: Sequence[Symbol]) -> list[Symbol]:
    return [loop for loop in loops if loop.extent != 1]
