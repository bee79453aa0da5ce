"""The functions of CUDA's runtime and driver that onnxjit calls. Device memory is host memory."""

import ctypes
import functools
import itertools
import re
import subprocess
import tempfile
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
from cuda import pathfinder
from cuda.bindings import runtime

OK, NO_MEMORY = runtime.cudaError_t.cudaSuccess, runtime.cudaError_t.cudaErrorMemoryAllocation
MEMORY_BYTES = 4 << 30
FENCE = 256
"""This many bytes lie on each side of an allocation, and must stay as they are."""

_INTRINSICS = {
    "llvm.nvvm.read.ptx.sreg.tid.x": "gpu_thread",
    "llvm.nvvm.read.ptx.sreg.ctaid.x": "gpu_block",
    "llvm.nvvm.barrier.cta.sync.aligned.all": "gpu_barrier",
    "llvm.nvvm.shfl.sync.bfly.i32": "gpu_shuffle",
}
_routines = {}
_one_launch = threading.Lock()


def remembering(ptx):
    def remembered(routine, libdevice):
        _routines[routine.name] = routine
        return ptx(routine, libdevice)

    return remembered


@functools.cache
def assemble(ptx):
    assembler = pathfinder.find_nvidia_binary_utility("ptxas")
    command = [assembler, "--gpu-name=sm_90", "-O0", "--output-file=/dev/null", "-"]
    subprocess.run(command, input=ptx, check=True)


@functools.cache
def _threads():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("threads.c")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", f"{folder}/t.so", source], check=True
        )
        library = ctypes.CDLL(f"{folder}/t.so")
    for name in _INTRINSICS.values():
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    library.gpu_launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint32] * 2
    return library


class Kernel:
    def __init__(self, text, name):
        self.threads = int(re.search(r'reqntid"="(\d+)', text)[1])
        for intrinsic, function in _INTRINSICS.items():
            text = text.replace(intrinsic, function)
        text = re.sub(r"addrspacecast ptr addrspace\(3\) (\S+) to", r"bitcast ptr \1 to", text)
        text = re.sub(r'ptx_kernel|addrspace\(3\)|__nv_|"tune-cpu"="\w+"', "", text)
        types = re.findall(r"(\w+) %p\d+", text.partition("\n")[0])
        self.parameters = len(types)
        loads = "".join(
            f"%at{n} = getelementptr i64, ptr %all, i64 {n}\n%a{n} = load {kind}, ptr %at{n}\n"
            for n, kind in enumerate(types)
        )
        listed = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(types))
        text += f"\ndefine void @entry(ptr %all) {{\n{loads}call void @{name}({listed})\nret void}}"
        _threads()
        machine = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
        self._engine.finalize_object()
        self._address = self._engine.get_function_address("entry")

    def run(self, words, blocks, threads):
        with _one_launch:
            assert _threads().gpu_launch(self._address, words, blocks, threads)


_kernel_named = functools.cache(lambda name: Kernel(_routines[name].text, name))


class Gpu:
    """It stands in for both modules, and takes their constants from the real runtime."""

    def __init__(self):
        self.calls = Counter()
        self.memory = {}
        self._handles = itertools.count(100)
        self._recordings = {}
        """For each stream that is being captured, its graph."""
        self._events = {}

    def __getattr__(self, name):
        if name.endswith(
            ("Destroy", "Unload", "Synchronize", "SetDevice", "FreeHost", "Register", "Unregister")
        ):
            return lambda *handles: (OK,)
        constant = getattr(runtime, name)
        assert isinstance(constant, type | int), f"{name} is not simulated"
        return constant

    def enqueue(self, kind, stream, work):
        if stream in self._recordings:
            self._recordings[stream].append(work)
        else:
            self.calls[kind] += 1
            work()
        return (OK,)

    def cudaGetDeviceCount(self):
        return OK, 1

    def cudaGetDeviceProperties(self, device):
        return OK, SimpleNamespace(name=b"Simulated GPU", major=9, minor=0)

    def cudaStreamCreateWithFlags(self, flags):
        return OK, next(self._handles)

    cudaEventCreateWithFlags = cudaStreamCreateWithFlags

    def cudaMalloc(self, size):
        if size + sum(map(len, self.memory.values())) > MEMORY_BYTES:
            return NO_MEMORY, None
        whole = np.full(size + 3 * FENCE, 0xFF, np.uint8)
        fenced = whole[-whole.ctypes.data % FENCE :][: size + 2 * FENCE]
        self.memory[address := fenced.ctypes.data + FENCE] = fenced
        return OK, address

    def cudaHostAlloc(self, size, flags):
        return self.cudaMalloc(size)

    def cudaFree(self, address):
        self.check_fences()
        del self.memory[address]
        return (OK,)

    def check_fences(self):
        for fenced in list(self.memory.values()):
            assert (fenced[:FENCE] & fenced[-FENCE:] == 0xFF).all(), "a write went astray"

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        ends = (self._holds(address) for address in (source, target))
        name = " to ".join("gpu" if is_gpu else "cpu" for is_gpu in ends)
        return self.enqueue(name, stream, lambda: ctypes.memmove(target, source, size))

    def cudaMemsetAsync(self, address, byte, size, stream):
        return self.enqueue("fill", stream, lambda: ctypes.memset(address, byte, size))

    def cudaEventRecord(self, event, stream):
        self._events[event] = self._recordings.get(stream), self.calls.total()
        return (OK,)

    def cudaStreamWaitEvent(self, stream, event, flags):
        if (recording := self._events[event][0]) is not None:
            self._recordings[stream] = recording
        return (OK,)

    def cudaEventElapsedTime(self, start, stop):
        """A millisecond for each piece of work."""
        return OK, self._events[stop][1] - self._events[start][1]

    def cudaStreamBeginCapture(self, stream, mode):
        self._recordings[stream] = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        graph = self._recordings[stream]
        self._recordings = {s: other for s, other in self._recordings.items() if other is not graph}
        return OK, graph

    def cudaGraphInstantiate(self, graph, flags):
        return OK, graph

    def cudaGraphLaunch(self, graph, stream):
        self.calls["replayed"] += len(graph)
        return self.enqueue("graph", stream, lambda: [work() for work in graph])

    def cuModuleLoadData(self, ptx):
        assemble(ptx.rstrip(b"\0"))
        self.calls["compiled"] += 1
        return OK, next(self._handles)

    def cuModuleGetFunction(self, module, name):
        return OK, _kernel_named(name.decode())

    def cuLaunchKernel(self, kernel, blocks, y, z, threads, *rest):
        *_, stream, places, _ = rest
        assert 0 < blocks < 2**31 and threads == kernel.threads <= 1024
        places = (ctypes.c_void_p * kernel.parameters).from_address(places)
        words = (ctypes.c_int64 * len(places))(*(ctypes.c_int64.from_address(p) for p in places))
        return self.enqueue("kernel", stream, lambda: kernel.run(words, blocks, threads))

    def _holds(self, address):
        return any(0 <= address - start < len(x) for start, x in list(self.memory.items()))
