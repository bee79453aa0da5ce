import pytest
from native import Compiled, assert_close

from onnxjit.jit import target as targets

_TARGETS = {"host": targets.host()} | {
    name: targets.NAMED[name] for name in ("haswell", "x86-64", "neoverse-n1", "cortex-a72")
}


@pytest.fixture(params=_TARGETS)
def target(request):
    return _TARGETS[request.param]


@pytest.fixture(params=[name for name, target in _TARGETS.items() if targets.can_run(target)])
def runnable_target(request):
    return _TARGETS[request.param]


@pytest.fixture
def check(target):
    """Compile a function. If this CPU can run the code, compare it with the NumPy evaluators,
    on random inputs of each of the `sizes`, or else on the `feeds`.
    """

    def check(function, *inputs, sizes=({},), feeds=None, agree=assert_close):
        compiled = Compiled(function, *inputs, target=target)
        assert compiled.kernels
        if targets.can_run(target):
            for arrays in feeds or (compiled.samples(**each) for each in sizes):
                compiled.compare(*arrays, agree=agree)
        return compiled

    return check
