"""No kernel computes on what an earlier one left in the scratch memory.

Integers and pointers look like subnormal floats, which Intel's CPUs multiply very slowly.
"""

import ctypes

import numpy as np
import pytest
from native import Compiled, f32, sweep, weights

from onnxjit import tensor as T
from onnxjit.jit import target as targets
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.frame import Frame

pytestmark = pytest.mark.skipif(
    targets.host().architecture != targets.X86, reason="it reads a flag of x86"
)

MXCSR, DENORMAL_OPERAND = 7, 2
"""A word of `fenv_t`, and a flag in it."""


def meets_a_subnormal(program, arrays):
    executor, feed = Executor(program, 1), {f"x{n}": x for n, x in enumerate(arrays)}
    executor.run(feed)
    address, size = executor._first.frame[Frame.SCRATCH :][:2].tolist()
    np.ctypeslib.as_array((ctypes.c_int32 * (size // 4)).from_address(address))[:] = 1
    libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(state)
    state[MXCSR] &= ~DENORMAL_OPERAND
    libm.fesetenv(state)
    executor.run(feed)
    libm.fegetenv(state)
    return bool(state[MXCSR] & DENORMAL_OPERAND)


def attend(queries, keys):
    return T.matmul(T.softmax(T.matmul(queries, T.move_axis(keys, 0, 1)) * 0.25, -1), keys)


def convolve(*window):
    def layer(x):
        ones = {name: [1] * len(window) for name in ("strides", "dilations", "before", "after")}
        return T.convolve(x, weights(*window, x.shape[-1], 48), **ones)

    return layer


@pytest.mark.parametrize(
    ("function", "inputs", "kernel"),
    [
        (attend, [f32("m", 20), f32("n", 20)], "Attention"),
        (T.matmul, [f32("m", 20), f32(20, "n")], "Gemm"),
        (convolve(3, 3), [f32(1, "m", "n", 50)], "Winograd"),
        (convolve(3, 3), [f32(1, "m", "n", 128)], "Winograd"),
        (convolve(5), [f32("m", "n", 128)], "Winograd"),
    ],
)
def test_spare_rows_and_lanes(runnable_target, function, inputs, kernel):
    compiled = Compiled(function, *inputs, target=runnable_target)
    assert compiled.kernels == [kernel]
    for sizes in sweep(m=[1, 3, 13], n=[5, 19]):
        assert not meets_a_subnormal(compiled.program, compiled.samples(**sizes)), sizes


def test_the_check_sees_a_subnormal():
    program = Compiled(lambda x: x * 3, f32(8)).program
    assert meets_a_subnormal(program, [np.full(8, 1e-40, np.float32)])
