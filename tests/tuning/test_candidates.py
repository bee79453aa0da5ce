"""Every candidate of the CPU is right at sizes that it was not tried at, and wrong ones lose."""

from dataclasses import replace

import pytest
from native import Compiled, f32, weights

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.jit.target import host
from onnxjit.kernels import expr as E
from onnxjit.lower import tunable
from onnxjit.trials import KernelBench
from onnxjit.tuning import Tuner
from onnxjit.tuning.cpu import CHOICES


def convolve(x, filters, groups=1):
    ones = [1, 1]
    return T.convolve(
        x, filters, strides=ones, dilations=ones, before=ones, after=ones, groups=groups
    )


def attend(x):
    return T.matmul(T.softmax(T.matmul(x, T.permute(x, [0, 2, 1])) * 0.1, -1), x)


MODELS = {
    "Gemm": (lambda x: T.exp(T.matmul(x, weights(700, 50)) * 0.01), f32("n", 700), 301),
    "Convolution": (lambda x: convolve(x, weights(3, 3, 16, 40)), f32(2, "n", 13, 16), 21),
    "Depthwise": (lambda x: convolve(x, weights(3, 3, 1, 19), 19), f32(2, 3, "n", 19), 31),
    "Attention": (attend, f32(2, "n", 20), 77),
    "Pointwise": (lambda x: T.exp(x) + 1, f32(3, "n"), 5003),
}


class Always(Tuner):
    def __init__(self, name):
        super().__init__()
        self.name, self.operations = name, []

    def __call__(self, operation, site):
        self.operations.append(operation.name)
        return operation.candidates[self.name](site) or operation.default(site)


@pytest.mark.parametrize(
    ("operation", "name"), [(op, name) for op in CHOICES for name in CHOICES[op]]
)
def test_candidate(operation, name):
    function, given, size = MODELS[operation]
    compiled = Compiled(function, given, tuner=(tuner := Always(name)))
    assert tuner.operations == [operation]
    for n in (1, size):
        compiled.compare(*compiled.samples(n=n))


def test_a_kernel_that_leaves_out_work_is_rejected(monkeypatch):
    def without_the_epilogue(site):
        launch = tunable.GEMM.default(site)
        end = launch.kernel.epilogue
        end = replace(end, store=E.Store(end.store.slot, end.store.offset, end.total))
        return replace(launch, kernel=replace(launch.kernel, epilogue=end))

    candidates = {"wrong": without_the_epilogue, "right": tunable.GEMM.candidates["block 48"]}
    monkeypatch.setattr(tunable, "GEMM", replace(tunable.GEMM, candidates=candidates))
    reports = []
    bench = KernelBench(host(), 2, {dims.symbol("n"): 30}, 0)
    tuner = Tuner(bench=bench, report=lambda *report: reports.append(report))
    compiled = Compiled(*MODELS["Gemm"][:2], tuner=tuner)
    [(_, signature, winner, entries)] = reports
    assert signature == "float32[~128,700] float32[700,50] exp"
    assert {name: entry.is_right for name, entry in entries.items()} == {
        "default": True,
        "wrong": False,
        "right": True,
    }
    assert winner != "wrong"
    compiled.compare(*compiled.samples(n=30))
