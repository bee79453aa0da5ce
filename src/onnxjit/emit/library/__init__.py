"""A program as a C library: a shared object and its header, with no Python in them."""

import re
from pathlib import Path

from onnxjit import errors
from onnxjit import jit as k
from onnxjit.emit import support
from onnxjit.emit.library.api import WEIGHTS, Api
from onnxjit.emit.library.constants import CONSTANTS
from onnxjit.emit.library.header import header
from onnxjit.emit.library.interface import interface
from onnxjit.jit import features
from onnxjit.jit.linker import link
from onnxjit.jit.shared import link_shared
from onnxjit.runtime.program import Program
from onnxjit.runtime.program_file import replacing
from onnxjit.runtime.signature import Signature


def write_c_library(program: Program, signature: Signature, target: k.Target, path: Path) -> None:
    """Write `libname.so`, whose functions start with `name_`, and `libname.h` beside it."""
    header_path = path.with_suffix(".h")
    if path == header_path:
        raise errors.InvalidArgument(f"{path} would be the header; name the library, as in libx.so")
    ports, prefix = interface(program, signature), _prefix(path)
    api = Api(program, ports, target)
    functions = api.functions()
    library = link_shared(
        path.name,
        target.architecture,
        [
            program.code,
            link(functions | support.routines(target.baseline, target.is_late_zen)),
            *features.probes(target),
        ],
        {WEIGHTS: program.data.data, CONSTANTS: memoryview(api.constants.contents)},
        {f"{prefix}_{name}": name for name in functions},
    )
    try:
        with replacing(header_path) as header_file, replacing(path) as file:
            header_file.write(header(prefix, ports, target).encode())
            header_file.flush()  # a full disk must show before either file is replaced
            library.write(file)
    except OSError as failure:
        raise errors.NoSuchFile(f"cannot write {path}: {failure.strerror}") from failure


def _prefix(path: Path) -> str:
    name = re.sub(r"\W", "_", path.stem.removeprefix("lib"), flags=re.ASCII)
    return name if name[:1].isalpha() else f"model{name}"
