import math
import sys

import numpy as np
import pytest
from models import assert_same, floats

from onnxjit.cli import peers
from onnxjit.cli.bench import difference

X = floats(5, 3)


def test_run_generates_inputs_and_is_quiet_off_a_terminal(command):
    status, printed = command("run m.onnx --dim n=7")
    assert (status, printed.err) == (0, "")
    assert "[7, 3]" in printed.out
    assert "-1 -1 -1 -1 …" in printed.out


def test_run_shows_progress_on_a_terminal(command, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Compiling" in command("run m.onnx")[1].err


@pytest.mark.parametrize("source", ["x=x.npy", "x.npz"])
def test_run_reads_and_writes_files(command, source):
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    assert command(f"run m.onnx -i {source} -o out.npz")[0] == 0
    with np.load("out.npz") as saved:
        assert_same([saved["y"], saved["j"]], [-X, np.full(5, -1)])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "cannot read the model"),
        ("run m.onnx --dim batch=2", "--dim knows no 'batch'; the model has ['n']"),
        ("run m.onnx --dim n=two", "--dim takes a name"),
        ("run m.onnx --shape x=2,4", "invalid dimensions for input: x"),
        ("run m.onnx -i x=absent.npy", "cannot read absent.npy"),
        ("run m.onnx -i x=m.onnx", "m.onnx is no .npy or .npz file"),
        ("bench m.onnx --against other", "choose from onnxruntime, openvino"),
    ],
)
def test_a_mistake_is_one_line(command, line, message):
    status, _ = command(line)
    assert status.startswith("error: ")
    assert message in status


def test_bench_compares_with_a_peer(command):
    status, printed = command("bench m.onnx --against onnxruntime --seconds 0.01")
    assert status == 0
    assert all(word in printed.out for word in ("onnxjit", "onnxruntime", "same"))


def test_bench_profiles_kernels_beside_the_peaks(command):
    status, printed = command("bench m.onnx --dim n=1000 --seconds 0 --threads 1 --profile")
    rows = [line.split() for line in printed.out.splitlines() if line.strip()]
    *_, first, second, total, peak = rows
    assert status == 0
    assert {first[-1], second[-1]} == {"(y)", "(j)"}
    assert (total[:2], total[4]) == (["all", "2"], "100.0%")
    gigaflops, gigabytes = map(float, peak[1:3])
    assert 0.1 < gigaflops < 1000  # far more would mean that the loops were optimized away
    assert 0.1 < gigabytes < 1000


def test_bench_fails_if_the_answers_differ(command, monkeypatch):
    monkeypatch.setitem(peers.PEERS, "onnxruntime", lambda *_: lambda feed: [feed["x"], -feed["k"]])
    status, printed = command("bench m.onnx --against onnxruntime --seconds 0")
    assert status == 1
    assert "DIFFERENT" in printed.out


def test_differences_see_shapes_labels_and_nan():
    nan = np.array([np.nan, 1.0])
    assert difference([nan, [{"a": 0.5}]], [nan, [{"a": 0.5}]]) == 0
    assert difference([np.array([1, 2])], [np.array([1, 3])]) == 0.5
    assert difference([nan], [np.ones(2)]) == difference([X], [X.T]) == math.inf


def test_cache_shows_and_clears(command, cache_dir):
    (cache_dir / "notes.txt").write_text("not the cache's")
    assert "programs: 0" in command("cache")[1].out
    command("run m.onnx")
    status, printed = command("cache")
    assert (status, printed.out.startswith(str(cache_dir))) == (0, True)
    assert "programs: 1" in printed.out
    assert "programs: 0" in command("cache --clear")[1].out
    assert [path.name for path in cache_dir.rglob("*") if path.is_file()] == ["notes.txt"]
