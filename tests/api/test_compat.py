"""onnxjit under the name `onnxruntime`. Each test needs a process that has not imported that."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import onnx
import pytest
from models import floats, parse

PROGRAM = """
    import multiprocessing, sys
    import onnxruntime
    import neighbour

    def engine():
        return onnxruntime.InferenceSession.__module__

    if __name__ == "__main__":
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            print(engine(), pool.apply(engine), *sys.argv[2:])
        sys.exit(3)
"""


@pytest.fixture
def python(tmp_path):
    def python(*arguments, status=0):
        command = [sys.executable, *map(dedent, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return python


@pytest.mark.parametrize(
    ("folder", "line"), [("app", "app/program.py spawn"), (".", "-m program forkserver")]
)
def test_a_program_and_its_children_get_onnxjit(python, tmp_path, folder, line):
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "program.py").write_text(dedent(PROGRAM))
    (tmp_path / folder / "neighbour.py").touch()
    done = python("-m", "onnxjit.compat", *line.split(), "--help", status=3)
    assert done.stdout.split() == ["onnxjit.session", "onnxjit.session", "--help"]


def test_a_wrong_command_line_is_explained(python):
    assert "usage:" in python("-m", "onnxjit.compat", status=1).stderr
    assert "no file absent.py" in python("-m", "onnxjit.compat", "absent.py", status=1).stderr


def test_the_real_package_is_not_needed(python):
    code = f"""
        import importlib.metadata, importlib.util, sys
        import onnxjit
        assert not {{"onnx", "llvmlite", "concurrent.futures", "onnxjit.capi"}} & set(sys.modules)
        sys.path.remove({str(Path(onnx.__file__).parents[1])!r})
        assert importlib.util.find_spec("onnxruntime") is None

        onnxjit.install_as_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NotImplemented
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        assert InferenceSession is onnxruntime.InferenceSession is onnxjit.InferenceSession
        assert InvalidArgument is onnxjit.InvalidArgument
        assert NotImplemented is onnxjit.NotImplemented
        assert onnxruntime.__version__ == importlib.metadata.version("onnxruntime")
        assert tuple(map(int, onnxruntime.__version__.split("."))) >= (1, 32, 0)
        assert importlib.util.find_spec("onnxruntime.quantization") is None
        onnxjit.install_as_onnxruntime()
        assert sys.modules["onnxruntime"] is onnxruntime
    """
    python("-W", "error", "-c", code)


def test_coming_too_late_is_a_warning(python):
    code = """
        import onnxjit, onnxruntime
        onnxjit.install_as_onnxruntime()
        import onnxruntime
        assert onnxruntime.InferenceSession is onnxjit.InferenceSession
    """
    assert "already imported" in python("-c", code).stderr


def test_the_real_quantizers_work(python, tmp_path):
    model = parse("m (float[n,32] x) => (float[n,16] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(32, 16), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    code = """
        import numpy as np, onnxjit
        onnxjit.install_as_onnxruntime()
        from onnxruntime import InferenceSession, quantization
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        feed = {"x": np.random.default_rng(0).standard_normal((8, 32), "f")}
        class Feeds(quantization.CalibrationDataReader):
            def get_next(self, feeds=iter([feed])):
                return next(feeds, None)

        quantization.quantize_static("m.onnx", "int8.onnx", Feeds())
        packer = MatMulNBitsQuantizer("m.onnx", block_size=32)
        packer.process()
        packer.model.save_model_to_file("int4.onnx")
        [want] = InferenceSession("m.onnx").run(None, feed)
        for name in ("int8.onnx", "int4.onnx"):
            [got] = InferenceSession(name).run(None, feed)
            assert 0 < np.linalg.norm(got - want) < 0.15 * np.linalg.norm(want)
    """
    python("-c", code)
