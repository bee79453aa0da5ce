import gc
import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from models import assert_same, floats, parse

import onnxjit
from onnxjit import programs
from onnxjit.fingerprint import compiler_fingerprint
from onnxjit.runtime import cpu
from onnxjit.runtime.cache import Cache

ROWS = 1100  # of 1024 floats, which is too many for a session to keep the file in memory
X = floats(3)


def save(path, shift=0.0, rows=2, **how):
    """A model whose guard fails if `a` and `b` differ in length. Gives its table."""
    model = parse("""m (float[n] a, float[n] b, int64[1] row) => (float[n] y, float[1,1024] z) {
        y = Sub(a, b)
        z = Gather(table, row)
    }""")
    table = floats(rows, 1024) + shift
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **how)
    return table


def save_external(path, shift=0.0):
    (path.parent / "weights").unlink(missing_ok=True)
    return save(path, shift, save_as_external_data=True, location="weights")


def check(session, table, *, breaks_guard=False):
    b = X[:1] if breaks_guard else 2 * X
    assert_same(session.run(None, {"a": X, "b": b, "row": [1]}), [X - b, table[1:2]])


def opened(source, **settings):
    """A session, and a list that gains an entry with each compile."""
    compiles = []
    options = onnxjit.SessionOptions(**settings)
    options.on_compile_progress = lambda done, total: done == total and compiles.append(total)
    return onnxjit.InferenceSession(source, options), compiles


def compiles_for(source, table, **settings):
    session, compiles = opened(source, **settings)
    check(session, table)
    return len(compiles)


def entries():
    return [path for path, _ in Cache().entries()]


def start_python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.onnx"


def test_the_key_is_the_content_and_not_the_path_or_the_time(path, tmp_path):
    table = save(path)
    assert compiles_for(path, table) == 1
    assert compiles_for(path.rename(tmp_path / "moved.onnx"), table) == 0
    before = (tmp_path / "moved.onnx").stat()
    other = save(tmp_path / "moved.onnx", 1)
    os.utime(tmp_path / "moved.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles_for(tmp_path / "moved.onnx", other) == 1


def test_models_that_differ_only_in_external_data_have_an_entry_each(tmp_path):
    paths = [tmp_path / name / "m.onnx" for name in "ab"]
    tables = [save_external(path, shift) for shift, path in enumerate(paths)]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert list(map(compiles_for, paths * 2, tables * 2, strict=True)) == [1, 1, 0, 0]
    (paths[0].parent / "weights").unlink()
    with pytest.raises(onnxjit.NoSuchFile, match="external data"):
        opened(paths[0])


def test_the_key_covers_the_options_the_cpu_and_the_compiler(path, monkeypatch):
    table = save(path)
    assert compiles_for(path, table) == 1
    assert compiles_for(path, table, intra_op_num_threads=1) == 0
    assert compiles_for(path, table, dimension_overrides={"n": 3}) == 1
    assert compiles_for(path, table, config_entries={"onnxjit.precision": "bf16"}) == 1
    assert compiles_for(path, table, enable_profiling=True) == 1
    monkeypatch.setenv("ONNXJIT_CPU", next(n for n, t in cpu.NAMED.items() if cpu.can_run(t)))
    assert compiles_for(path, table) == 1
    monkeypatch.setattr(programs, "compiler_fingerprint", lambda: "a later one")
    assert compiles_for(path, table) == 1


def test_the_fingerprint_follows_the_source_and_the_libraries(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxjit.fingerprint.__file__", str(tmp_path / "fingerprint.py"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ops").mkdir()
    seen = set()
    for name, text in (("ops/a.py", "1"), ("ops/a.py", "2"), ("llvmlite-9.dist-info", "")):
        (tmp_path / name).write_text(text)
        seen.add(compiler_fingerprint.__wrapped__())
    assert len(seen) == 3


def test_a_custom_operator_is_never_stale(path):
    onnx.save(parse("m (float[n] x) => (float[n] y) { y = changing.Scale(x) }", changing=1), path)
    factors = []
    onnxjit.custom_operator("changing", "Scale")(lambda x: x * factors[-1])
    for factor in (2.0, 3.0):
        factors.append(factor)
        assert_same(opened(path)[0].run(None, {"x": X}), [X * factor])


def test_further_programs_are_cached_too(path, tmp_path):
    table = save(path)
    pinned = tmp_path / "pinned.onnx"
    text = "m (float[a,b] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"
    onnx.save(parse(text), pinned)
    for expected in (2, 0):
        session, compiles = opened(path)
        check(session, table, breaks_guard=True)
        assert len(compiles) == expected
        session, compiles = opened(pinned)
        for axis in (0, 1):
            got = session.run(None, {"x": table, "axes": [axis]})
            assert_same(got, [table.sum(axis, keepdims=True)], atol=1e-4)
        assert len(compiles) == expected


def test_a_warm_start_imports_no_compiler(path):
    save(path, rows=ROWS)
    code = """if True:
        import sys, onnxjit
        session = onnxjit.InferenceSession(sys.argv[1])
        assert session.run(["y"], {"a": [3], "b": [1], "row": [0]})[0] == 2
        sys.exit(len({"llvmlite", "onnx", "onnx_ir"} & sys.modules.keys()))
    """
    racing = [start_python(code, path) for _ in range(2)]
    assert {process.wait() for process in racing} <= {0, 3, 4}
    assert len(entries()) == 1
    assert start_python(code, path).wait() == 0


def test_a_warm_start_still_writes_the_optimized_model(path, tmp_path):
    table = save(path)
    for name, expected in (("a.onnx", 1), ("b.onnx", 0)):
        assert compiles_for(path, table, optimized_model_filepath=tmp_path / name) == expected
        onnx.checker.check_model(tmp_path / name)


@pytest.mark.parametrize("rows", [2, ROWS])
def test_a_session_outlives_its_file(path, rows):
    table = save(path, rows=rows)
    cold, warm = opened(path)[0], opened(path)[0]
    path.unlink()
    save(path, 1, rows)
    for session in (warm, cold):
        Cache().shrink_to(0)
        check(session, table, breaks_guard=True)


@pytest.mark.parametrize("write", [save_external, lambda path, shift: save(path, shift, ROWS)])
def test_a_model_that_was_overwritten_is_not_mixed_with_the_old_one(path, write):
    table = write(path, 0)
    session, _ = opened(path)
    write(path, 1)
    with pytest.raises(onnxjit.Fail, match="has changed since the session was created"):
        check(session, table, breaks_guard=True)
    check(session, table)


def test_a_cold_session_frees_the_model(path):
    opened(parse("m (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    table = save(path, rows=4 * ROWS)
    gc.collect()
    tracemalloc.start()
    session, _ = opened(path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < table.nbytes / 2  # the packed weights are not on Python's heap
    check(session, table)


def test_a_model_in_memory_never_reaches_the_disk(path, cache_dir):
    table = save(path)
    check(opened(path.read_bytes())[0], table, breaks_guard=True)
    assert not list(cache_dir.iterdir())


def test_the_cache_can_be_turned_off(path, cache_dir, monkeypatch):
    table = save(path)
    assert compiles_for(path, table, config_entries={"onnxjit.cache": "0"}) == 1
    monkeypatch.setenv("ONNXJIT_CACHE_MIB", "0")
    assert compiles_for(path, table) == 1
    assert not list(cache_dir.iterdir())
    monkeypatch.setenv("ONNXJIT_CACHE_MIB", "off")
    with pytest.raises(onnxjit.InvalidArgument, match="ONNXJIT_CACHE_MIB must be"):
        opened(path)


def test_what_others_could_have_written_is_not_executed(path):
    table = save(path)
    opened(path)
    [entry] = entries()
    assert (entry.stat().st_mode & 0o777, entry.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    entry.chmod(0o666)
    assert compiles_for(path, table) == 1
    entry.parent.chmod(0o777)
    with pytest.warns(UserWarning, match="not private"):
        assert compiles_for(path, table) == 1


def test_the_least_recently_used_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXJIT_CACHE_MIB", "1")
    paths = {name: tmp_path / name for name in "abcd"}
    tables = {n: save(p, ord(n), 300 if n == "d" else 100) for n, p in paths.items()}
    for name, expected in zip("abacdacb", (1, 1, 0, 1, 1, 0, 0, 1), strict=True):
        for entry, status in Cache().entries():  # a file system's clock may be coarse
            os.utime(entry, (0, status.st_mtime - 10))
        assert compiles_for(paths[name], tables[name]) == expected
        assert sum(entry.stat().st_size for entry in entries()) <= 2**20


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes(50) + b[149:], lambda b: b"[1]"],
)
def test_damaged_entries_are_replaced(path, damage):
    table = save_external(path)
    opened(path)
    for entry in entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles_for(path, table) for _ in range(2)] == [1, 0]


def test_a_folder_that_cannot_be_made_is_done_without(path, monkeypatch):
    table = save(path)
    monkeypatch.setenv("ONNXJIT_CACHE_DIR", str(path / "below a file"))
    assert compiles_for(path, table) == 1


def test_a_write_that_runs_out_of_room_leaves_nothing(path):
    table = save(path, rows=100)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (table.nbytes // 2, limits[1]))
    try:
        assert compiles_for(path, table) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not entries()


def test_what_a_killed_process_leaves_is_ignored_and_later_removed(path):
    table = save(path)
    code = """if True:
        import os, sys, onnxjit
        onnxjit.runtime.program_file.json = type("Fatal", (), {
            "dumps": lambda *_, **__: os.kill(os.getpid(), 9)
        })
        onnxjit.InferenceSession(sys.argv[1])
    """
    assert start_python(code, path).wait() == -signal.SIGKILL
    [draft] = entries()
    os.utime(draft, (0, 0))
    assert compiles_for(path, table) == 1
    assert [entry.suffix for entry in entries()] == [".ojit"]


def test_weights_stay_mapped_when_the_cache_is_cleared(path):
    table = save(path, rows=ROWS)
    opened(path)
    session, _ = opened(path)
    with open("/proc/self/maps") as maps:
        assert str(entries()[0].resolve()) in maps.read()
    Cache().shrink_to(0)
    assert not entries()
    assert_same(session.run(["z"], {"a": X, "b": X, "row": np.array([-1])}), [table[-1:]])
