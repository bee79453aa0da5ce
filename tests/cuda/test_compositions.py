"""Random compositions of primitives, at sizes that include 0 and 1."""

import pytest
from compositions import Composer, check_composition
from gpu_sessions import CUDA
from native import Compiled

from onnxjit.cuda.provider import CUDAExecutionProvider
from onnxjit.providers.settings import Settings


class GpuComposer(Composer):
    MOVES = tuple(move for move in Composer.MOVES if move != "scatter")


class GpuCompiled(Compiled):
    def compile(self, **settings):
        return CUDAExecutionProvider(Settings(CUDA, {})).program_for(self.block)

    def run(self, *arrays, **settings):
        return self.program.run(arrays, {})


@pytest.mark.parametrize("seed", range(60))
def test_random_compositions(gpu, seed):
    log = []
    try:
        check_composition(seed, log, GpuComposer, GpuCompiled)
    finally:
        print(*log, sep="\n")
