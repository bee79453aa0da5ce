"""cuBLAS, cuBLASLt and cuDNN in NumPy, as NVIDIA documents them. Other names are the real ones."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas, cublasLt

from onnxjit.tensor.contraction import Conv
from onnxjit.tensor.core import Evaluation

DTYPES = {
    CudaDataType.CUDA_R_16F: np.dtype("f2"),
    CudaDataType.CUDA_R_32F: np.dtype("f4"),
    CudaDataType.CUDA_R_64F: np.dtype("f8"),
}
ALGORITHMS = 2


def array_at(address, dtype, shape, strides=None):
    dtype = np.dtype(dtype)
    strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def number_at(address, dtype):
    return array_at(address, dtype, (1,)).item()


class Library:
    real = None

    def __init__(self, gpu):
        self.gpu = gpu

    def __getattr__(self, name):
        if name.endswith("destroy"):
            return lambda handle: None
        assert name[0].isupper() or name.endswith(("dtype", "Error")), f"{name} is not simulated"
        return getattr(self.real, name)

    def create(self):
        return SimpleNamespace()


class CublasLt(Library):
    real = cublasLt

    def get_version(self):
        return 130000

    def matmul_desc_create(self, compute_type, scale_type):
        return SimpleNamespace(scale=DTYPES[scale_type])

    def matrix_layout_create(self, kind, rows, columns, pitch):
        assert pitch >= rows > 0 and columns > 0
        return SimpleNamespace(dtype=DTYPES[kind], rows=rows, columns=columns, pitch=pitch)

    matmul_preference_create = Library.create

    def _set(self, described, attribute, address, size):
        setattr(described, attribute.name, number_at(address, f"i{size}"))

    matmul_desc_set_attribute = matrix_layout_set_attribute = matmul_preference_set_attribute = _set

    def matmul_algo_get_heuristic(self, handle, operation, a, b, c, d, wishes, most, found, count):
        assert c.dtype == d.dtype and a.dtype == b.dtype
        for name, layout in zip("ABCD", (a, b, c, d), strict=True):
            layout.alignment = getattr(wishes, f"MIN_ALIGNMENT_{name}_BYTES")
        array_at(count, "i4", (1,))[0] = min(most, ALGORITHMS)
        array_at(found, cublasLt.matmul_heuristic_result_dtype, (most,))["workspace_size"] = 1024

    def matmul_algo_cap_get_attribute(self, algorithm, attribute, answer, size, written):
        array_at(answer, "i4", (1,))[0] = 1

    def matmul(self, handle, operation, alpha, *rest):
        a, a_form, b, b_form, beta, c, c_form, d, d_form, _, workspace, size, stream = rest
        alpha, beta = number_at(alpha, operation.scale), number_at(beta, operation.scale)
        a, b, c, d = map(_stack, (a, b, c, d), (a_form, b_form, c_form, d_form), strict=True)
        a, b = (x.mT if turn else x for x, turn in ((a, operation.TRANSA), (b, operation.TRANSB)))
        has_bias = operation.EPILOGUE == cublasLt.Epilogue.BIAS
        bias = array_at(operation.BIAS_POINTER, d.dtype, (d.shape[1], 1)) if has_bias else 0
        assert not np.may_share_memory(bias, d[0, :, :1])

        def work():
            ctypes.memset(workspace, 0xFF, size)
            with np.errstate(all="ignore"):
                d[...] = (
                    alpha * (a.astype(float) @ b) + (beta * c.astype(float) if beta else 0) + bias
                )

        self.gpu.enqueue("cublas", stream, work)


def _stack(address, form):
    assert address % form.alignment == 0
    shape, strides = (form.rows, form.columns), (form.STRIDED_BATCH_OFFSET, 1, form.pitch)
    return array_at(address, form.dtype, (form.BATCH_COUNT, *shape), strides)


class Cublas(Library):
    real = cublas

    def set_math_mode(self, *settings):
        pass

    set_workspace = set_math_mode

    def set_stream(self, handle, stream):
        handle.stream = stream

    def gemm_batched_ex(self, handle, turns_a, turns_b, m, n, k, alpha, *rest):
        a, b, c, count = rest[:3], rest[3:6], rest[7:10], rest[10]
        alpha = number_at(alpha, "f8" if DTYPES[a[1]] == "f8" else "f4")

        def matrix(operand, number, shape, is_turned):
            table, kind, pitch = operand
            address, strides = number_at(table + 8 * number, "i8"), (1, pitch)
            return array_at(address, DTYPES[kind], shape, strides[:: -1 if is_turned else 1])

        def work():
            for each in range(count):
                left, right = matrix(a, each, (m, k), turns_a), matrix(b, each, (k, n), turns_b)
                matrix(c, each, (m, n), False)[...] = alpha * (left.astype(float) @ right)

        self.gpu.enqueue("cublas", handle.stream, work)


class Names:
    def __getattr__(self, name):
        return name


class Cudnn:
    data_type = heur_mode = numerical_note = Names()
    cudnnGraphNotSupportedError = NotImplementedError

    def __init__(self, gpu):
        self.gpu = gpu

    def create_handle(self):
        return SimpleNamespace()

    def destroy_handle(self, handle):
        pass

    def set_stream(self, handle, stream):
        handle.stream = stream

    def pygraph(self, handle, io_data_type, compute_data_type):
        return Graph(self.gpu, {"HALF": "f2", "FLOAT": "f4", "DOUBLE": "f8"}[io_data_type])


class Tensor:
    def __init__(self, sizes=None, strides=None):
        self.sizes, self.strides = sizes, strides

    def set_output(self, is_output):
        return self

    def set_dim(self, sizes):
        self.sizes = sizes
        return self

    def set_stride(self, strides):
        self.strides = strides


class Graph:
    tensor = Tensor

    def __init__(self, gpu, dtype):
        self.gpu, self.dtype = gpu, np.dtype(dtype)

    def __getattr__(self, step_of_building):
        return lambda *settings: 0

    def conv_fprop(self, image, filters, pre_padding, post_padding, stride, dilation):
        groups = image.sizes[1] // filters.sizes[1]
        self.op = Conv(stride, dilation, pre_padding, post_padding, groups)
        return Tensor()

    def execute(self, places, workspace, handle):
        arrays = (array_at(at, self.dtype, x.sizes, x.strides) for x, at in places.items())
        image, filters, result = (np.moveaxis(array, 1, -1) for array in arrays)
        at, fill = Evaluation(result.shape, self.dtype), np.zeros(())

        def work():
            result[...] = self.op.evaluate(at, image, np.moveaxis(filters, 0, -1), fill)

        self.gpu.enqueue("cudnn", handle.stream, work)
