"""Building C libraries and the programs that use them."""

import io
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from onnxjit.compiler import compile_block
from onnxjit.emit.library import write_c_library
from onnxjit.graph.load import load
from onnxjit.graph.specialize import inferred_outputs, specialized
from onnxjit.jit import target as targets
from onnxjit.runtime.signature import ModelMetadata, NodeArg, Signature

SOURCES = Path(__file__).parent / "library"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]


def write_library(source, path, target=None):
    """`source` is a ModelProto or a path."""
    target = target or targets.host()
    model = load(source if isinstance(source, Path) else source.SerializeToString())
    with specialized(model, None, speculate=True) as traced:
        program = compile_block(traced.block, target=target)
    signature = replace(model.signature, outputs=inferred_outputs(model, traced))
    write_c_library(program, signature, target, path)
    return program


def build(source, folder, compiler="gcc", flags=("-lmodel",)):
    """Compile a C program against the library in `folder`."""
    program = folder / source.stem
    search = [f"-I{folder}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    subprocess.run([compiler, *STRICT, source, *search, *flags, "-o", program], check=True)
    return program


def write_function(compiled, path, target):
    """The library of a `native.Compiled`, which has no model to name its ports."""
    program = compiled.program
    inputs = {name: port.dtype for name, port in program.inputs.items()}
    outputs = {f"y{n}": port.dtype for n, port in enumerate(program.outputs)}
    groups = (
        tuple(NodeArg(name, "tensor(any)", dtype.name, None) for name, dtype in ports.items())
        for ports in (inputs, outputs)
    )
    write_c_library(program, Signature(*groups, (), ModelMetadata()), target, path)


def drive(command, feeds, timeout=120):
    """For each list of arrays, the list of outputs or the message that driver.c gives."""
    sent = _words(len(feeds))
    for array in (array for feed in feeds for array in feed):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        sent += _words(kind, array.ndim, *array.shape, array.nbytes) + array.tobytes()
    done = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True, timeout=timeout)
    stream = io.BytesIO(done.stdout)

    def word():
        return int.from_bytes(stream.read(8), "little")

    def tensor():
        dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(word()), [word() for _ in range(word())]
        return np.frombuffer(stream.read(word()), dtype).reshape(shape)

    return [stream.read(word()).decode() or [tensor() for _ in range(word())] for _ in feeds]


def _words(*numbers):
    return np.array(numbers, np.int64).tobytes()
