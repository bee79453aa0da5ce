"""Runs a Python program, and gives it onnxjit wherever it imports onnxruntime.

usage: python -m onnxjit.compat SCRIPT [ARGUMENT ...]
       python -m onnxjit.compat -m MODULE [ARGUMENT ...]
"""

import os
import runpy
import sys

from onnxjit.compat import install_as_onnxruntime


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(__doc__, end="")
        case ["-m", module, *arguments]:
            install_as_onnxruntime()
            sys.argv[1:] = arguments
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"onnxjit.compat: there is no file {script}")
            if not sys.flags.safe_path:  # as Python does, in place of the working directory
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            install_as_onnxruntime()
            sys.argv[1:] = arguments
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
