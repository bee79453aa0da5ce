"""A GPU made of this CPU, for the CUDA provider's tests.

Each kernel is assembled by NVIDIA's `ptxas`, and then run from its LLVM text. cuBLAS and cuDNN are
NumPy. Work happens as it is enqueued, so this shows neither races between streams nor speed.
"""

import importlib
import sys
from contextlib import contextmanager

import pytest
from plan_verifier import verify

from onnxjit.cuda import blas, dnn, loaded, pinned
from onnxjit.cuda import driver as kernels
from simulated_gpu import driver, libraries


@contextmanager
def installed():
    memory = importlib.import_module("onnxjit.runtime.cuda")
    gpu, plan = driver.Gpu(), loaded.plan

    def verified_plan(procedure, known, **options):
        segments = plan(procedure, known, **options)
        verify(procedure, segments)
        return segments

    with pytest.MonkeyPatch.context() as patch:
        for module in (memory, kernels, pinned):
            patch.setattr(module, "cudart", gpu)
        patch.setattr(kernels, "driver", gpu)
        patch.setattr(kernels.llvm, "ptx", driver.remembering(kernels.llvm.ptx))
        patch.setattr(blas, "lt", libraries.CublasLt(gpu))
        patch.setattr(blas, "cublas", libraries.Cublas(gpu))
        patch.setitem(sys.modules, "cudnn", libraries.Cudnn(gpu))
        patch.setattr(dnn.pathfinder, "load_nvidia_dynamic_lib", lambda name: None)
        patch.setattr(loaded, "plan", verified_plan)
        try:
            yield gpu
        finally:
            memory.shared_device.cache_clear()
