"""The GPU's tunable operations. Stored results use their names, so none changes its meaning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from onnxjit.cuda.blas import MOST_ALGORITHMS
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.grids import WIDEST, Grid
from onnxjit.cuda.launchable import Measure
from onnxjit.cuda.products import SizedProduct
from onnxjit.cuda.recipes import Call, Recipe
from onnxjit.kernels import expr as E
from onnxjit.lower.tunable import COSTLY
from onnxjit.tuning import Tunable


@dataclass(frozen=True)
class SizedGrid:
    gpu: Gpu
    grid: Grid
    measure: Measure

    @property
    def costly_functions(self) -> list[str]:
        parts = E.walk(self.grid.store.value)
        return sorted(COSTLY.intersection(p.name for p in parts if isinstance(p, E.Apply)))

    @property
    def signature(self) -> str:
        """As "float32[128,3072] erf"."""
        sizes = (str(self.measure(loop.extent)) for loop in (*self.grid.shared, *self.grid.row))
        return " ".join(
            [f"{self.grid.store.value.dtype}[{','.join(sizes)}]", *self.costly_functions]
        )

    def by_default(self) -> Call:
        return self.gpu.launcher(self.grid, self.grid.layout(self.measure), self.measure)

    def laid_out(self, width: int, threads: int) -> Call | None:
        layout = self.grid.layout(self.measure, width)
        if layout.width != width or layout.team > threads:
            return None
        return self.gpu.launcher(self.grid, replace(layout, threads=threads), self.measure)


_PRODUCTS: dict[str, Callable[[SizedProduct], Recipe | None]] = {
    f"{name} {rank}": partial(SizedProduct.by_cublas, algorithm=rank, fuses=fuses)
    for name, fuses in (("fused", True), ("unfused", False))
    for rank in range(MOST_ALGORITHMS)
} | {"cudnn": SizedProduct.by_cudnn}

GEMM = Tunable("Gemm", lambda product: product.signature, SizedProduct.by_default, _PRODUCTS)
POINTWISE = Tunable(
    "Pointwise",
    lambda grid: grid.signature,
    SizedGrid.by_default,
    {
        f"width {width}, {threads} threads": partial(
            SizedGrid.laid_out, width=width, threads=threads
        )
        for width in (1, 2, WIDEST)
        for threads in (128, 256, 1024)
    },
)
CANDIDATES = {GEMM.name: GEMM.candidates, POINTWISE.name: POINTWISE.candidates}
