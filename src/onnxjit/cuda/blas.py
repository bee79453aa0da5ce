"""Matrix products by cuBLAS, through `nvmath-python`.

cuBLAS is column-major, so it is asked for the transposed result: right's transpose times left's.
"""

import weakref
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from onnxjit.jit import F32, F64, U16, DType

MOST_ALGORITHMS = 16
_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA advises from Hopper on."""
_TYPES = {U16: CudaDataType.CUDA_R_16F, F32: CudaDataType.CUDA_R_32F, F64: CudaDataType.CUDA_R_64F}


@dataclass(frozen=True)
class Matrices:
    """How a stack of matrices lies in memory, in elements. float16 is spelled as its bits."""

    dtype: DType
    is_transposed: bool
    """Whether columns, rather than rows, lie in one piece."""
    pitch: int
    """From one such piece to the next."""
    stride: int
    """From one matrix to the next."""
    alignment: int
    """In bytes."""


@dataclass(frozen=True)
class Gemm:
    """`result = scale * left @ right + bias + addend`, for `count` matrices."""

    count: int
    rows: int
    depth: int
    columns: int
    left: Matrices
    right: Matrices
    result: Matrices
    addend: Matrices | None = None
    has_bias: bool = False


class Blas:
    """On the current GPU, for one thread at a time."""

    def __init__(self, *, allows_tf32: bool) -> None:
        self.allows_tf32 = allows_tf32
        self._light, self._handle = lt.create(), cublas.create()
        weakref.finalize(self, lt.destroy, self._light).atexit = False
        weakref.finalize(self, cublas.destroy, self._handle).atexit = False
        cublas.set_math_mode(self._handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        self.version: int = lt.get_version()
        self.plan = lru_cache(1024)(partial(Plan, self._light, allows_tf32))

    def multiply_scattered(
        self, gemm: Gemm, scale: float, table: int, workspace: tuple[int, int], stream: int
    ) -> None:
        """`table` holds the address of each left matrix, then each right one and each result."""
        lefts, rights, results = (table + 8 * gemm.count * number for number in range(3))
        factors = _factors(gemm, scale)
        cublas.set_stream(self._handle, stream)
        cublas.set_workspace(self._handle, *workspace)
        cublas.gemm_batched_ex(
            self._handle,
            *(int(matrices.is_transposed) for matrices in (gemm.right, gemm.left)),
            *(gemm.columns, gemm.rows, gemm.depth),
            factors.ctypes.data,
            *(rights, _TYPES[gemm.right.dtype], gemm.right.pitch),
            *(lefts, _TYPES[gemm.left.dtype], gemm.left.pitch),
            factors[1:].ctypes.data,
            *(results, _TYPES[gemm.result.dtype], gemm.result.pitch),
            gemm.count,
            _compute_type(gemm, self.allows_tf32),
            cublas.GemmAlgo.DEFAULT,
        )


class Plan:
    """cuBLASLt's description of a product, and the algorithms that it proposes, best first."""

    def __init__(self, handle: int, allows_tf32: bool, gemm: Gemm, wanted: int) -> None:
        self._handle, self._gemm = handle, gemm
        scale_type = _TYPES[_factors(gemm, 1).dtype]
        self._operation = lt.matmul_desc_create(_compute_type(gemm, allows_tf32), scale_type)
        weakref.finalize(self, lt.matmul_desc_destroy, self._operation).atexit = False
        self._set("TRANSA", gemm.right.is_transposed)
        self._set("TRANSB", gemm.left.is_transposed)
        self._set("EPILOGUE", lt.Epilogue.BIAS if gemm.has_bias else lt.Epilogue.DEFAULT)
        operands = {
            "A": (gemm.right, gemm.depth, gemm.columns),
            "B": (gemm.left, gemm.rows, gemm.depth),
            "C": (gemm.addend or gemm.result, gemm.rows, gemm.columns),
            "D": (gemm.result, gemm.rows, gemm.columns),
        }
        self._layouts = [self._layout(*operand) for operand in operands.values()]
        preferences = {f"MIN_ALIGNMENT_{n}_BYTES": m.alignment for n, (m, _, _) in operands.items()}
        self._proposals = self._propose(preferences, wanted)
        self.workspaces = [int(size) for size in self._proposals["workspace_size"]]
        """How many bytes each algorithm needs."""

    def launch(
        self, algorithm: int, scale: float, addresses: list[int], workspace: int, stream: int
    ) -> None:
        """`addresses` are those of left, right, result, addend and bias."""
        left, right, result, addend, bias = addresses
        a, b, c, d = self._layouts
        if self._gemm.has_bias:
            self._set("BIAS_POINTER", bias)
        factors = _factors(self._gemm, scale)
        lt.matmul(
            *(self._handle, self._operation),
            *(factors.ctypes.data, right, a, left, b),
            *(factors[1:].ctypes.data, addend if self._gemm.addend else result, c, result, d),
            self._proposals[algorithm:].ctypes.data,
            *(workspace, self.workspaces[algorithm], stream),
        )

    def _layout(self, matrices: Matrices, rows: int, columns: int) -> int:
        shape = (rows, columns) if matrices.is_transposed else (columns, rows)
        layout: int = lt.matrix_layout_create(_TYPES[matrices.dtype], *shape, matrices.pitch)
        weakref.finalize(self, lt.matrix_layout_destroy, layout).atexit = False
        settings = {"BATCH_COUNT": self._gemm.count, "STRIDED_BATCH_OFFSET": matrices.stride}
        for name, value in settings.items():
            _set("matrix_layout", layout, lt.MatrixLayoutAttribute[name], value)
        return layout

    def _propose(self, preferences: dict[str, int], wanted: int) -> np.ndarray[Any, Any]:
        # Sums that are split along the depth must not meet in float16.
        is_half = self._gemm.result.dtype == U16
        schemes = lt.ReductionScheme.COMPUTE_TYPE if is_half else lt.ReductionScheme.MASK
        preferences |= {"MAX_WORKSPACE_BYTES": _WORKSPACE_BYTES, "REDUCTION_SCHEME_MASK": schemes}
        found, count = np.zeros(wanted, lt.matmul_heuristic_result_dtype), np.zeros(1, np.int32)
        preference = lt.matmul_preference_create()
        try:
            for name, value in preferences.items():
                _set("matmul_preference", preference, lt.MatmulPreferenceAttribute[name], value)
            problem = self._operation, *self._layouts, preference
            lt.matmul_algo_get_heuristic(
                self._handle, *problem, wanted, found.ctypes.data, count.ctypes.data
            )
        except lt.cuBLASLtError as failure:
            if failure.status != cublas.Status.NOT_SUPPORTED:
                raise
        finally:
            lt.matmul_preference_destroy(preference)
        usable = [n for n in range(count[0]) if not self._gemm.addend or _adds_apart(found[n:])]
        return found[usable]

    def _set(self, name: str, value: int) -> None:
        _set("matmul_desc", self._operation, lt.MatmulDescAttribute[name], value)


def _set(kind: str, handle: int, attribute: int, value: int) -> None:
    held = np.array(value, getattr(lt, f"get_{kind}_attribute_dtype")(attribute))
    getattr(lt, f"{kind}_set_attribute")(handle, attribute, held.ctypes.data, held.nbytes)


def _adds_apart(proposal: np.ndarray[Any, Any]) -> bool:
    """Whether the algorithm can read its addend from elsewhere than its result."""
    attribute = lt.MatmulAlgoCapAttribute.OUT_OF_PLACE_RESULT_SUPPORT
    answer, written = np.zeros(1, np.int32), np.zeros(1, np.uint64)
    lt.matmul_algo_cap_get_attribute(
        proposal.ctypes.data, attribute, answer.ctypes.data, answer.nbytes, written.ctypes.data
    )
    return bool(answer[0])


def _factors(gemm: Gemm, scale: float) -> np.ndarray[Any, Any]:
    """Of the product and of the addend."""
    return np.array([scale, gemm.addend is not None], F64 if gemm.left.dtype == F64 else F32)


def _compute_type(gemm: Gemm, allows_tf32: bool) -> Any:
    if gemm.left.dtype == F64:
        return cublas.ComputeType.COMPUTE_64F
    if gemm.left.dtype == F32 and allows_tf32:
        return cublas.ComputeType.COMPUTE_32F_FAST_TF32
    return cublas.ComputeType.COMPUTE_32F
