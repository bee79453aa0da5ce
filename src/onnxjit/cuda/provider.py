"""`CUDAExecutionProvider`: its options, and what it takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnxjit.cuda import driver
from onnxjit.cuda.gpu import Gpu
from onnxjit.cuda.lowering import obstacle
from onnxjit.cuda.program import GpuProgram, Tuning
from onnxjit.cuda.rules import Precision
from onnxjit.cuda.tunable import CANDIDATES
from onnxjit.dims import Symbol
from onnxjit.providers.interface import Backend, Provider, Subgraph
from onnxjit.providers.settings import Settings, cuda_device
from onnxjit.runtime.cuda import CudaDevice
from onnxjit.tensor import Block, Tensor
from onnxjit.tuning import Tuner
from onnxjit.tuning.results import Format, merged


class CUDAExecutionProvider(Provider, Backend):
    device: CudaDevice

    def __init__(self, settings: Settings) -> None:
        uses_tf32, uses_fp16 = settings.flag("use_tf32"), settings.flag("use_fp16")
        precision: Precision = "fp16" if uses_fp16 else "tf32" if uses_tf32 else "f32"
        if (streams := settings.integer("streams", 4)) not in range(1, 17):
            raise settings.invalid("streams", "from 1 to 16")
        settings.flag("enable_cuda_graph")  # It is always so.
        self._uses_winners = settings.flag("tunable_op_enable", True)
        tunes = settings.flag("tunable_op_tuning_enable") and self._uses_winners
        seconds = settings.integer("tunable_op_max_tuning_duration_ms", 50) / 1000
        self._tuning = Tuning(Tuner(seconds_each=seconds), tunes)

        self.device = cuda_device(settings)
        driver.libdevice()
        self._gpu = Gpu(self.device, precision, streams)
        validators = {
            "GPU": self.device.model,
            "CUBLAS": str(self._gpu.blas.version),
            "PRECISION": precision,
        }
        self._format = Format(settings.provider, validators, CANDIDATES)

    def decline(self, subgraph: Subgraph) -> Mapping[str, str]:
        reasons = {node.name: self.obstacle(node.primitives) for node in subgraph.nodes}
        return {name: reason for name, reason in reasons.items() if reason}

    def compile(self, subgraph: Subgraph) -> Backend:
        return self

    def obstacle(self, tensors: Iterable[Tensor]) -> str | None:
        return next(filter(None, map(obstacle, tensors)), None)

    def program_for(self, block: Block, symbols: Sequence[Symbol] = ()) -> GpuProgram:
        return GpuProgram(self._gpu, block, symbols, self._tuning)

    def drop_arena(self) -> None:
        with self._gpu.turn:
            self._gpu.drop_arena()
            self._gpu.pinned.release_idle()

    def tuning_results(self) -> dict[str, Any]:
        return self._format.write(self._tuning.tuner.winners)

    def add_tuning_results(self, stored: Any) -> None:
        winners, tuner = self._format.read(stored), self._tuning.tuner
        if self._uses_winners:
            tuner.winners = merged(tuner.winners, winners)
            self._tuning.edition += 1
