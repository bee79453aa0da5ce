"""What all of a session's programs share on one GPU: libraries, kernels, weights and the arena."""

from collections.abc import Sequence
from threading import Lock
from weakref import WeakValueDictionary

import numpy as np
from blake3 import blake3

from onnxjit import errors
from onnxjit.cuda import driver
from onnxjit.cuda.blas import Blas
from onnxjit.cuda.dnn import Dnn
from onnxjit.cuda.grids import Grid
from onnxjit.cuda.launchable import Launchable, Layout, Measure
from onnxjit.cuda.pinned import PinnedPool
from onnxjit.cuda.recipes import Call
from onnxjit.cuda.rules import Precision
from onnxjit.jit.gpu import target_for
from onnxjit.kernels.nest import Nest
from onnxjit.runtime.cuda import CudaDevice, size_class
from onnxjit.runtime.devices import DEFAULT_STREAM, Block
from onnxjit.tensor import Array


class Gpu:
    def __init__(self, device: CudaDevice, precision: Precision, streams: int) -> None:
        if (target := target_for(device.capability)) is None:
            raise errors.EPFail(f"{device.model} is too old: it takes compute capability 7.5")
        self.device, self.target, self.precision = device, target, precision
        allows_tf32 = precision == "tf32"
        self.blas, self.dnn = Blas(allows_tf32=allows_tf32), Dnn(allows_tf32=allows_tf32)
        self.recording_stream, *self.side_streams = (device.new_stream() for _ in range(streams))
        self.pinned = PinnedPool()
        self.turn = Lock()
        """Held throughout a run. Whoever needs the compiler's lock too takes that first."""
        self._handover = driver.Event()
        self._arena: Block | None = None
        self._arena_bytes = 0
        self._weights: WeakValueDictionary[bytes, Block] = WeakValueDictionary()
        self._grids: dict[Nest, Grid] = {}
        self._functions: dict[tuple[Launchable, Layout], driver.Function] = {}
        self._by_name: dict[str, driver.Function] = {}

    def weight(self, array: Array) -> Block:
        """The programs for different variants of a model hold equal weights only once."""
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        key = blake3(content.data).digest()
        if (block := self._weights.get(key)) is None:
            block = self._weights[key] = self.device.upload(content).block
            self.device.synchronize()
        return block

    def arena(self, size: int) -> int:
        """The address of this many bytes. It changes only if the arena has to grow."""
        if self._arena is None or size > self._arena_bytes:
            self.drop_arena()
            self._arena, self._arena_bytes = self.device.allocate(size), size_class(size)
        return self._arena.address

    def drop_arena(self) -> None:
        self._arena = None
        self.device.release_idle()

    def follow_default_stream(self) -> None:
        """Other libraries may still be writing the inputs, or reading the outputs' memory."""
        self._handover.record(DEFAULT_STREAM)
        self._handover.delay(self.device.stream)

    def grid(self, nest: Nest) -> Grid:
        if nest not in self._grids:
            self._grids[nest] = Grid(nest)
        return self._grids[nest]

    def launcher(self, kernel: Launchable, layout: Layout, measure: Measure) -> Call:
        if not (blocks := kernel.blocks(layout, measure)):
            return lambda words, stream: None
        function, slots = self._function(kernel, layout), [*kernel.pointers, *kernel.numbers]
        sizes = list(map(measure, kernel.symbols))

        def call(words: Sequence[int], stream: int) -> None:
            function.launch(blocks, layout.threads, [words[slot] for slot in slots] + sizes, stream)

        return call

    def _function(self, kernel: Launchable, layout: Layout) -> driver.Function:
        if (kernel, layout) not in self._functions:
            routine = kernel.routine(layout, self.target)
            if routine.name not in self._by_name:
                count = len(kernel.pointers) + len(kernel.numbers) + len(kernel.symbols)
                self._by_name[routine.name] = driver.Function(routine, count)
            self._functions[kernel, layout] = self._by_name[routine.name]
        return self._functions[kernel, layout]
