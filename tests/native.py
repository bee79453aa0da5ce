"""Compiling functions of lazy tensors, and comparing their code with the NumPy evaluators."""

import ctypes
import itertools
import mmap
from typing import NamedTuple

import numpy as np

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.compiler import compile_block
from onnxjit.ops.quantization import dequantize, quantize
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.image import libc
from onnxjit.tensor import traversal


class Input(NamedTuple):
    shape: tuple
    """Numbers, and the names of dynamic sizes."""
    dtype: np.dtype = T.F32


def f32(*shape):
    return Input(shape)


def sweep(**choices):
    """Every combination of the named sizes."""
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def guarded(array, *, at_end=True):
    """A copy that ends, or starts, at a page which cannot be read."""
    page, length = mmap.PAGESIZE, dims.round_up(array.nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    for offset in (0, page + length):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert libc.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (length - array.nbytes) * at_end
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


def sample(rng, shape, dtype=T.F32):
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype == T.BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    least, most = T.limits(dtype)
    return np.asarray(rng.integers(max(least, -1000), min(most, 1000), shape, endpoint=True), dtype)


def weights(*shape, dtype=T.F32):
    return T.constant(sample(np.random.default_rng(shape), shape, dtype))


def block_weights(depth, columns, block, bits=4, has_zero_points=False):
    rng, shape = np.random.default_rng(0), (columns, depth // block)
    codes = T.constant(sample(rng, (*shape, block), T.U8) >> 8 - bits)
    zero = sample(rng, (*shape, 1), T.U8) if has_zero_points else 128
    zero = T.constant(zero >> 8 - bits, T.U8)
    blocks = T.cast(T.center(codes, zero), T.F32) * weights(*shape, 1)
    return T.permute(T.reshape(blocks, [columns, depth]), [1, 0])


def whole_steps(rows, depth):
    """Floats that int8 holds exactly, in any blocks of 8 or more."""
    codes = np.random.default_rng(rows).integers(-127, 128, (rows, depth))
    codes[:, 5::8] = np.where(codes[:, 5::8] < 0, -127, 127)
    return np.float32(codes / 64)


def quantized_silu(codes):
    def unit(scale, zero):
        return T.constant(scale, T.F32), T.constant(zero, codes.dtype)

    x = dequantize(codes, *unit(0.05, 100))
    gate = dequantize(quantize(T.sigmoid(x), *unit(0.004, 0)), *unit(0.004, 0))
    return quantize(x * gate, *unit(0.03, 10))


def assert_close(got, want, tolerance=2e-5):
    """Floats may differ by `tolerance` of the largest element, since sums cancel."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind == "f":
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, 0, tolerance * scale)
    else:
        np.testing.assert_array_equal(got, want)


class Compiled:
    def __init__(
        self, function, *inputs, target=None, speculate=False, precision="f32", tuner=None
    ):
        self.inputs, self.target = inputs, target
        with T.tracing(speculate=speculate) as scope:
            parameters = [
                T.parameter(
                    f"x{n}", [dims.symbol(s) if isinstance(s, str) else s for s in shape], t
                )
                for n, (shape, t) in enumerate(inputs)
            ]
            results = function(*parameters)
            self.block = scope.block(
                parameters, [results] if isinstance(results, T.Tensor) else results
            )
            self.program = self.compile(target=target, precision=precision, tuner=tuner)
        self._executors = {}

    def compile(self, **settings):
        return compile_block(self.block, **settings)

    @property
    def kernels(self):
        """The class of each launch's kernel, in order."""
        return [step.kernel.rpartition("_")[0] for step in self.program.kernel_steps]

    @property
    def families(self):
        """The same, but that a shallow product counts as any other."""
        return [kernel.removeprefix("Shallow") for kernel in self.kernels]

    def samples(self, seed=0, **sizes):
        rng = np.random.default_rng(seed)
        return [sample(rng, [sizes.get(s, s) for s in shape], t) for shape, t in self.inputs]

    def run(self, *arrays, threads=1, at_end=True):
        if threads not in self._executors:
            self._executors[threads] = Executor(self.program, threads)
        feed = {f"x{n}": guarded(array, at_end=at_end) for n, array in enumerate(arrays)}
        return self._executors[threads].run(feed)

    def evaluate(self, *arrays):
        values = {
            size: actual
            for parameter, array in zip(self.block.parameters, arrays, strict=True)
            for size, actual in zip(parameter.shape, array.shape, strict=True)
            if isinstance(size, dims.Symbol)
        }
        return traversal.evaluate(self.block, arrays, values)

    def compare(self, *arrays, agree=assert_close):
        """On one thread and on five, and with the guard page on either side."""
        wanted = self.evaluate(*arrays)
        for threads, at_end in ((1, True), (5, False)):
            outputs = self.run(*arrays, threads=threads, at_end=at_end)
            for number, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
                try:
                    agree(got, want)
                except AssertionError as failure:
                    shapes = [array.shape for array in arrays]
                    failure.add_note(f"output {number}, inputs {shapes}, {threads} threads")
                    raise
