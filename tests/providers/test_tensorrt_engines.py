"""When and how engines are built, which only a fake TensorRT can tell."""

import gc
import importlib
from concurrent.futures import ThreadPoolExecutor

import fake_tensorrt
import numpy as np
import pytest
from fake_tensorrt_sessions import (
    check,
    layer,
    open_session,
    placed,
    profile,
    reshaping,
    searching,
    with_weights,
)
from models import floats, parse

from onnxjit import errors

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def trt():
    with fake_tensorrt.installed("11.4.0.106") as library:
        yield library


@pytest.fixture
def cached(tmp_path):
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": tmp_path}


@pytest.mark.parametrize(
    ("version", "is_taken"),
    [("10.0.1", False), ("10.7.0.post1", False), ("10.8.0.43", True), ("10.16.1.11", True),
     ("11.0.0.114", True)],
)  # fmt: skip
def test_data_dependent_shapes_are_kept_from_the_versions_that_suffer(version, is_taken):
    with fake_tensorrt.installed(version):
        session = open_session(model := searching())
        assert any("NonZero" in part for part in placed(session)) == is_taken
        check(session, model, x=floats(9))


def test_small_subgraphs_stay_on_the_cpu(trt):
    assert placed(open_session(layer(3), trt_min_subgraph_size=3)) == []


def test_the_defaults_are_exact_and_write_nothing(trt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_session(layer(3))
    [build] = trt.builds
    assert build.config._flags == {"STRICT_NANS"}
    assert [node.op_type for node in build.model.graph.node] == ["MatMul", "Relu"]
    assert not list(tmp_path.iterdir())


def test_options_reach_the_builder(trt):
    open_session(
        layer(3),
        use_tf32=1,
        trt_sparsity_enable=True,
        trt_max_workspace_size=1 << 33,
        trt_builder_optimization_level=5,
        trt_auxiliary_streams=0,
    )
    config = trt.builds[0].config
    assert config._flags == {"STRICT_NANS", "TF32", "SPARSE_WEIGHTS"}
    assert config._workspace == 1 << 33
    assert (config.builder_optimization_level, config.max_aux_streams) == (5, 0)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trt_dla_enable": True}, "does not have trt_dla_enable"),
        ({"trt_int8_calibration_table_name": "t"}, "does not have trt_int8_calibration"),
        ({"trt_builder_optimization_level": 6}, "from 0 to 5"),
        ({"trt_engine_cache_prefix": "../up"}, "file's name"),
        ({"device_id": 2}, "less than 2"),
        ({"trt_profile_min_shapes": "x:1x8"}, "the same inputs"),
        (profile("x:1,8", "x:1x8", "x:1x8"), "like 'ids:1x8"),
        (profile("x:4x8", "x:2x8", "x:8x8"), "min <= opt <= max"),
        (profile("x:1x8", "x:2x8", "x:8x9"), "does not fit its shape"),
        (profile("x:1", "x:2", "x:8"), "does not fit its shape"),
    ],
)
def test_bad_options_fail_the_session(trt, options, complaint):
    with pytest.raises(errors.InvalidArgument, match=complaint):
        open_session(layer(), **options)


def test_options_without_effect_are_named(trt):
    with pytest.warns(UserWarning, match="ignores these options: trt_cuda_graph_enable"):
        open_session(layer(), trt_cuda_graph_enable=True, trt_dla_enable=False)


def test_growing_inputs_cause_few_builds(trt):
    session = open_session(layer())
    for rows in [*range(1, 101), 50, 1]:
        session.run(None, {"x": floats(rows, 8)})
    assert len(trt.builds) == 7


def test_a_range_is_only_as_wide_as_the_network_allows(trt):
    model = parse("""g (float[n] x) => (float[m, 4] y) {
        shape = Constant<value = int64[2] {-1, 4}>()
        grid = Reshape(x, shape)
        y = Softmax(grid)
    }""")
    session = open_session(model)
    for size in (16, 8, 12):
        check(session, model, x=floats(size))
    assert [b.config._profiles[0]["x", False][::2] for b in trt.builds] == [
        ((16,), (16,)),
        ((8,), (16,)),
    ]


def test_the_users_profile_is_built_at_once_and_only_once(trt):
    session = open_session(model := reshaping(), **profile(*["shape:3x4"] * 3))
    assert len(trt.builds) == 1
    check(session, model, x=floats(12), shape=np.array([3, 4]))
    assert len(trt.builds) == 1


def test_profiles_that_miss_an_input_are_reported(trt):
    with pytest.warns(UserWarning, match=r"do not name \['x'\]"):
        session = open_session(model := layer(), **profile("z:1x8", "z:2x8", "z:4x8"))
    check(session, model, x=floats(9, 8))


def test_the_cache_remembers_learned_shapes(trt, cached, tmp_path):
    for sizes in ((2, 5), (9, 2)):
        session = open_session(model := layer(), **cached, trt_engine_cache_prefix="mine")
        for rows in sizes:
            check(session, model, x=floats(rows, 8))
        assert len(trt.builds) == 2
    assert [path.name[:5] for path in tmp_path.iterdir()] == ["mine-"]


def test_an_engine_is_reused_only_for_the_same_options_gpu_and_version(trt, cached):
    variants = [{}, {"trt_fp16_enable": 1}, {"use_tf32": 1}, {"trt_engine_hw_compatible": 1}]
    for name, builds in [(b"one", 4), (b"one", 4), (b"another", 7)]:
        trt.gpu.name = name
        for options in variants:
            open_session(layer(3), **cached, **options)
        assert len(trt.builds) == builds
    with fake_tensorrt.installed("11.3.0.99") as older:
        older.gpu.name = b"one"
        open_session(layer(3), **cached)
        assert len(older.builds) == 1


def test_a_damaged_or_refused_engine_is_built_again(trt, cached, tmp_path):
    open_session(model := layer(3), **cached)
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    check(open_session(model, **cached), model, x=floats(3, 8))
    trt.refuses_plans = True
    check(open_session(model, **cached), model, x=floats(3, 8))
    assert len(trt.builds) == 3


def test_timings_serve_other_models_on_the_same_gpu(trt, tmp_path):
    for name, rows, timed in [(b"one", 3, 2), (b"one", 4, 2), (b"another", 3, 4)]:
        trt.gpu.name = name
        open_session(layer(rows), trt_timing_cache_enable=True, trt_timing_cache_path=tmp_path)
        assert len(trt.timed) == timed


def test_float16_leaves_quantized_products_alone(trt):
    model = parse("""g (int8[3, 8] q, float s) => (float[3, 4] y) {
        x = DequantizeLinear(q, s)
        y = MatMul(x, w)
    }""")
    open_session(with_weights(model, w=floats(8, 4)), trt_fp16_enable=True)
    assert "Cast" not in [node.op_type for node in trt.builds[0].model.graph.node]


def test_a_failed_build_falls_back_with_tensorrts_reason(trt):
    trt.refuses_builds = True
    with pytest.warns(UserWarning, match="no tactic was found"):
        session = open_session(model := layer(3))
    assert placed(session) == []
    check(session, model, x=floats(3, 8))


def test_a_failed_rebuild_keeps_the_old_engine(trt):
    session = open_session(model := layer())
    check(session, model, x=floats(3, 8))
    trt.refuses_builds = True
    with pytest.raises(errors.EPFail, match="no tactic was found"):
        session.run(None, {"x": floats(4, 8)})
    check(session, model, x=floats(3, 8))


def test_without_a_driver_the_cpu_takes_over(trt):
    trt.gpu.has_driver = False
    with pytest.warns(UserWarning, match="cudaErrorInsufficientDriver"):
        session = open_session(model := layer())
    check(session, model, x=floats(3, 8))


def test_a_lack_of_memory_for_an_output_fails_only_that_run(trt):
    model = parse("g (float[n, 1] a, float[n] b) => (float[n, n] y) { y = Add(a, b) }")
    session, trt.gpu.most_bytes = open_session(model), 1024
    with pytest.raises(errors.EPFail, match=r"no memory for 'y'.*cudaErrorMemoryAllocation"):
        session.run(None, {"a": floats(64, 1), "b": floats(64)})
    check(session, model, a=floats(4, 1), b=floats(4))


def test_device_memory_is_reused_and_then_freed(trt):
    session = open_session(layer(3))
    for _ in range(20):
        session.run(None, {"x": floats(3, 8)})
    assert trt.gpu.mallocs <= 4
    del session
    gc.collect()
    assert not trt.gpu.memory


def test_any_thread_works_on_the_chosen_gpu(trt):
    session = open_session(model := layer(), device_id=1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check, session, model, x=floats(3, 8)).result()
    assert set(trt.gpu.owners.values()) == {1}


def test_the_users_stream_is_used_and_left_alive(trt):
    cudart = fake_tensorrt.runtime(trt.gpu)
    stream = int(cudart.cudaStreamCreateWithFlags(0)[1])
    check(open_session(model := layer(), user_compute_stream=stream), model, x=floats(3, 8))
    gc.collect()
    assert list(trt.gpu.streams) == [stream]
    assert trt.gpu.owners[stream] == 0


def test_an_upload_outlives_its_source(trt):
    device = importlib.import_module("onnxjit.runtime.cuda").CudaDevice()
    arrays = [device.upload(np.full(100, n)) for n in range(5)]
    assert [device.download(array)[-1] for array in arrays] == list(range(5))


def test_tensors_pass_between_engines_on_the_gpu(trt):
    model = parse("""g (float[2, 2, 2] x) => (float[2, 2, 2] y) {
        a = Tanh(x)
        b = Exp(a)
        c = Det(b)
        y = Mul(a, c)
    }""")
    session = open_session(model)
    assert placed(session) == [["Tanh", "Exp"], ["Mul"]]
    check(session, model, x=floats(2, 2, 2))
    assert len(trt.gpu.copies) == len(["x", "b", "c", "y"])
