"""Vectors of three registers, which LLVM would take apart on the way into a loop."""

import pytest
from native import f32, sweep, weights

from onnxjit import jit as k
from onnxjit import tensor as T
from onnxjit.jit import llvm
from onnxjit.jit import target as targets


@pytest.mark.parametrize("cpu", ["haswell", "znver4"])
def test_they_stay_in_registers(cpu):
    target = targets.NAMED[cpu]
    width = 3 * target.lanes

    def body(numbers, rows):
        first = numbers[k.Lanes(0, width)]
        total = k.Variable(first * 2)
        for row in k.loop(rows):
            with k.when(numbers[row] > 0):
                total.value += numbers[k.Lanes(row * width, width)] * first
        numbers[k.Lanes(0, width)] = total.value

    code = llvm.assembly(k.define("sum", target, [k.PointerTo(k.F32), k.I64], body))
    assert "vmulps" in code and "vinsertps" not in code


@pytest.mark.parametrize("columns", [12, 24, 48, 144])
def test_an_epilogue_with_a_bias(check, columns):
    def layer(x):
        return T.tanh(
            T.matmul(x, weights(20, columns)) * weights(columns) / 8 + weights(1, columns)
        )

    check(layer, f32("m", 20), sizes=sweep(m=[1, 7, 30]))


@pytest.mark.parametrize("columns", [12, 24, 48])
def test_a_sum_down_padded_columns(check, columns):
    def layer(x):
        return T.reduce("add", T.tanh(T.pad(x, [0, 2, 0], [0, 1, 0], T.constant(1, T.F32))), [1])

    check(layer, f32("b", "m", columns), sizes=sweep(b=[1, 3], m=[0, 9]))
