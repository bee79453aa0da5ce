"""The provider in a session: partitions, graphs, streams, values on the GPU, and tuning."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_sessions import CUDA, assert_close, check, graph, on_cpu, open_session
from models import floats, peer_answers

import onnxjit
from onnxjit import OrtValue
from onnxjit.cuda import pinned

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LAYER = graph(
    """g (float[n, 32] x) => (float[n, 32] y) {
        p = MatMul(x, w)  a = Add(p, b)  y = Gelu(a)
    }""",
    w=floats(32, 32),
    b=floats(32),
)
SPLIT = graph(
    """g (float[n, 32] x) => (float[m] y) {
        p = MatMul(x, w)  a = Tanh(p)  top, places = TopK(a, k)
        size = Shape<end=1>(p)  count = Mul(size, k)  flat = Reshape(top, count)  y = Exp(flat)
    }""",
    w=floats(32, 32) / 8,
    k=np.array([3]),
)
X = floats(5, 32)
[Y] = peer_answers(LAYER, {"x": X})


def on_gpu(array):
    return OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def test_it_is_used_only_when_named(simulation):
    session = onnxjit.InferenceSession(
        LAYER.SerializeToString(), providers=onnxjit.get_available_providers()
    )
    assert CUDA in onnxjit.get_available_providers()
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_without_a_gpu_the_cpu_takes_over(simulation, monkeypatch):
    status = simulation.cudaError_t.cudaErrorNoDevice
    monkeypatch.setattr(type(simulation), "cudaGetDeviceCount", lambda self: (status, None))
    with pytest.warns(UserWarning, match="cannot start.*cudaErrorNoDevice"):
        session = onnxjit.InferenceSession(LAYER.SerializeToString(), providers=[CUDA])
    assert_close(session.run(None, {"x": X}), [Y])
    with pytest.raises(onnxjit.InvalidArgument, match="cudaErrorNoDevice"):
        on_gpu(X)


@pytest.mark.parametrize("options", [{"device_id": 99}, {"streams": 0}, {"use_fp16": "maybe"}])
def test_wrong_options_are_refused(gpu, options):
    with pytest.raises(onnxjit.InvalidArgument, match=next(iter(options))):
        open_session(LAYER, **options)


def test_a_shape_that_repeats_is_one_launch_and_a_new_one_compiles_nothing(simulation):
    session = check(LAYER, {"x": X})
    simulation.calls.clear()
    session.run(None, {"x": X + 1})
    assert simulation.calls == {"cpu to gpu": 1, "graph": 1, "replayed": 2, "gpu to cpu": 1}
    session.run(None, {"x": floats(9, 32)})
    assert not simulation.calls["compiled"]


def test_graphs_outlive_an_arena_that_grows_or_is_dropped(gpu):
    session = check(LAYER, *({"x": floats(rows, 32)} for rows in (5, 900, 5)))
    shrinking = onnxjit.RunOptions(config_entries={"memory.enable_memory_arena_shrinkage": "gpu:0"})
    for options in (shrinking, None):
        assert_close(session.run(None, {"x": X}, options), [Y])


@pytest.mark.parametrize("streams", [1, 2, 4])
def test_branches_overlap_on_streams(gpu, streams):
    branches = " ".join(
        f"a{n} = Add(x, b{n})  p{n} = MatMul(a{n}, w)  t{n} = Tanh(p{n})  r{n} = MatMul(t{n}, w)"
        for n in range(5)
    )
    model = graph(
        f"g (float[n, 64] x) => (float[n, 64] y) {{ {branches} y = Max(r0, r1, r2, r3, r4) }}",
        w=floats(64, 64) / 8,
        **{f"b{n}": floats(64) * n for n in range(5)},
    )
    rows = 30 if gpu else 30_000
    check(model, {"x": floats(rows, 64)}, {"x": -floats(rows, 64)}, streams=streams)


def test_other_operators_fall_to_the_cpu(gpu):
    session = open_session(SPLIT)
    assert on_cpu(session) == ["TopK"]
    for rows in (5, 1, 5):
        feed = {"x": floats(rows, 32)}
        assert_close(session.run(None, feed), peer_answers(SPLIT, feed))


def test_a_size_that_is_data_is_read_on_the_cpu(gpu):
    model = graph("""g (float[12] x, int64[2] shape) => (float[a, b] y) {
        grid = Reshape(x, shape)
        y = Softmax(grid)
    }""")
    session = open_session(model)
    assert on_cpu(session) == ["Reshape"]
    for shape in ([3, 4], [2, -1]):
        feed = {"x": floats(12), "shape": np.array(shape)}
        assert_close(session.run(None, feed), peer_answers(model, feed))


def test_a_size_that_the_cpu_has_read_is_not_read_again(gpu):
    model = graph(
        """g (float[n] x, int64[1] count) => (float[m] y) {
            start = Neg(count)
            tail = Slice(x, start, end)
            doubled = Add(tail, tail)
            head = Slice(doubled, zero, count)
            y = Exp(head)
        }""",
        zero=np.array([0]),
        end=np.array([99]),
    )
    feed = {"x": floats(9), "count": np.array([4])}
    assert_close(open_session(model).run(None, feed), peer_answers(model, feed))


def test_the_body_of_a_loop(gpu):
    model = graph(
        """g (float[n, 8] x, int64 trips) => (float[n, 8] y) {
            y = Loop(trips, , x) <body = step (int64 i, bool go, float[n, 8] h) => (more, next) {
                more = Identity(go)  p = MatMul(h, w)  next = Tanh(p)
            }>
        }""",
        w=floats(8, 8) / 3,
    )
    session, feed = open_session(model), {"x": floats(3, 8), "trips": np.array(4)}
    assert "MatMul" not in on_cpu(session)
    assert_close(session.run(None, feed), peer_answers(model, feed))


def test_a_failed_guard_gets_a_general_program_and_a_failed_check_an_error(gpu):
    model = graph("g (float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }")
    session = check(model, {"x": floats(4), "y": floats(4)}, {"x": floats(4), "y": floats(1)})
    with pytest.raises(onnxjit.Fail, match=r"Add.*cannot broadcast \[4\] with \[3\]"):
        session.run(None, {"x": floats(4), "y": floats(3)})


def test_a_result_that_no_gpu_can_hold_is_an_error(gpu):
    model = graph("g (float[n, 1] x, float[1, m] y) => (float[n, m] z) { z = Add(x, y) }")
    session, count = open_session(model), 1 << 20
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.ones((count, 1), "f4"))
    binding.bind_cpu_input("y", np.ones((1, count), "f4"))
    binding.bind_output("z", "cuda")
    with pytest.raises(onnxjit.EPFail, match="MemoryAllocation"):
        session.run_with_iobinding(binding)
    assert session.run(None, {"x": X[:1, :1], "y": X[:1, :1]})[0] == 2 * X[0, 0]


def test_large_outputs_reuse_only_memory_that_the_caller_has_dropped(gpu, monkeypatch):
    monkeypatch.setattr(pinned, "_MOST_BYTES", 1 << 20)
    session, x = (
        open_session(graph("g (float[n] x) => (float[n] y) { y = Neg(x) }")),
        floats(60_000),
    )
    address = session.run(None, {"x": x})[0].ctypes.data
    tails = [session.run(None, {"x": x + n})[0][-9:] for n in range(8)]
    assert tails[0].ctypes.data == address + x[:-9].nbytes
    del session
    gc.collect()
    np.testing.assert_array_equal(tails, [-(x + n)[-9:] for n in range(8)])


def test_many_threads_share_a_session(gpu):
    session = open_session(LAYER)
    feeds = [{"x": floats(1 + n % 5, 32) + n} for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for feed, outputs in zip(feeds, pool.map(session.run, [None] * 40, feeds), strict=True):
            assert_close(outputs, peer_answers(LAYER, feed))


def test_a_session_pickles_and_can_be_profiled(gpu, tmp_path):
    options = onnxjit.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = pickle.loads(pickle.dumps(open_session(LAYER, options)))
    assert_close(session.run(None, {"x": X}), [Y])
    with open(session.end_profiling()) as trace:
        assert session.get_providers()[0] == CUDA and "model_run" in trace.read()


def test_memory_goes_with_the_session(simulation):
    check(LAYER, {"x": X})
    gc.collect()
    gc.collect()
    assert not simulation.memory


def test_a_value_on_the_gpu(gpu):
    value = on_gpu(X[:, ::2])
    assert (value.device_name(), value.shape(), value.data_type()) == (
        "cuda",
        [5, 16],
        "tensor(float)",
    )
    np.testing.assert_array_equal(value.numpy(), X[:, ::2])
    value.update_inplace(X[:, 1::2])
    np.testing.assert_array_equal(value.numpy(), X[:, 1::2])
    assert not OrtValue.ortvalue_from_shape_and_type([3], np.int64, "cuda", 0).numpy().any()
    with pytest.raises(onnxjit.InvalidArgument, match="strings"):
        on_gpu(np.array(["a"]))


def test_bound_values_stay_on_the_gpu(gpu):
    session = open_session(LAYER)
    binding, value, expected = session.io_binding(), on_gpu(X), X
    binding.bind_output("y", "cuda")
    if gpu:
        gpu.calls.clear()
    for _ in range(3):
        binding.bind_ortvalue_input("x", value)
        session.run_with_iobinding(binding)
        [value], [expected] = binding.get_outputs(), peer_answers(LAYER, {"x": expected})
    if gpu:
        assert gpu.calls["cpu to gpu"] == gpu.calls["gpu to cpu"] == 0
    assert value.device_name() == "cuda"
    assert_close(binding.copy_outputs_to_cpu(), [expected])


@pytest.mark.parametrize("has_buffer", [False, True])
def test_bound_values_of_a_divided_model_stay_on_the_gpu(gpu, has_buffer):
    session = open_session(SPLIT)
    binding, [expected] = session.io_binding(), peer_answers(SPLIT, {"x": X})
    binding.bind_ortvalue_input("x", on_gpu(X))
    binding.bind_output("y", "cuda")
    if has_buffer:
        binding.bind_ortvalue_output("y", on_gpu(np.zeros_like(expected)))
    for _ in range(3):
        if gpu:
            gpu.calls.clear()
        session.run_with_iobinding(binding)
    if gpu:  # to TopK and back
        assert gpu.calls["gpu to cpu"] == gpu.calls["cpu to gpu"] == 1
    assert_close(binding.copy_outputs_to_cpu(), [expected])


def test_a_bound_input_that_the_cpu_reads_too(gpu):
    model = graph(
        """g (float[n, 32] x) => (float[n, 32] y, float[n, 2] top, float[n, 32] same) {
            y = MatMul(x, w)  top, places = TopK(x, k)  same = Identity(x)
        }""",
        w=floats(32, 32),
        k=np.array([2]),
    )
    session, expected = open_session(model), peer_answers(model, {"x": X})
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", on_gpu(X))
    for name in ("y", "top", "same"):
        binding.bind_output(name, "cuda")
    session.run_with_iobinding(binding)
    assert {value.device_name() for value in binding.get_outputs()} == {"cuda"}
    assert_close(binding.copy_outputs_to_cpu(), expected)
    assert_close(session.run(None, {"x": X}), expected)


@pytest.mark.parametrize("where", ["gpu", "both", "cpu"])
@pytest.mark.parametrize("destination", ["cuda", "cpu", "new"])
def test_any_session_takes_and_fills_memory_on_the_gpu(gpu, where, destination):
    model = SPLIT if where == "both" else LAYER
    session = open_session(model)
    if where == "cpu":
        session.set_providers(["CPUExecutionProvider"])
    [expected], x, binding = peer_answers(model, {"x": X}), on_gpu(X), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.data_ptr())
    if destination == "new":
        binding.bind_output("y", "cuda")
    else:
        y = OrtValue.ortvalue_from_shape_and_type(expected.shape, np.float32, destination, 0)
        binding.bind_output("y", destination, 0, np.float32, expected.shape, y.data_ptr())
    binding.synchronize_inputs()
    for _ in range(3):
        session.run_with_iobinding(binding)
    y = binding.get_outputs()[0] if destination == "new" else y
    assert y.device_name() == destination.replace("new", "cuda")
    assert_close([y.numpy()], [expected])


def test_a_run_that_fails_leaves_bound_memory_alone(gpu):
    model = graph("g (int64[n] i) => (float[n, 32] y) { y = Gather(table, i) }", table=X)
    session, y = open_session(model), on_gpu(np.ones((2, 32), "f4"))
    binding = session.io_binding()
    binding.bind_ortvalue_output("y", y)
    for indices, message in (([0, 9], "index 9"), ([0], r"'y' is float32\[2, 32\]")):
        binding.bind_cpu_input("i", np.array(indices))
        with pytest.raises(onnxjit.InvalidArgument, match=message):
            session.run_with_iobinding(binding)
        assert y.numpy().all()


def test_pytorch_tensors_pass_through_dlpack(real_gpu):
    torch = pytest.importorskip("torch")
    session, x = open_session(LAYER), torch.tensor(X).cuda()
    assert_close(session.run(None, {"x": x}), [Y])
    binding, value = session.io_binding(), OrtValue.from_dlpack(x)
    assert value.data_ptr() == x.data_ptr()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cuda")
    x.zero_()
    torch.cuda._sleep(200_000_000)  # The run must wait for what follows this.
    x += torch.tensor(X).pin_memory().cuda(non_blocking=True)
    session.run_with_iobinding(binding)
    y = torch.from_dlpack(binding.get_outputs()[0])
    assert y.data_ptr() == binding.get_outputs()[0].data_ptr()
    binding.clear_binding_outputs()
    del session, binding
    gc.collect()
    assert_close([y.cpu().numpy()], [Y])
    for wrong, message in ((x.double(), "float64"), (torch.cat([x, x], 1)[:, ::2], "contiguous")):
        with pytest.raises(onnxjit.InvalidArgument, match=message):
            open_session(LAYER).run(None, {"x": wrong})


def test_a_run_follows_what_is_queued_on_the_users_stream(real_gpu):
    torch = pytest.importorskip("torch")
    stream, x = torch.cuda.Stream(), torch.zeros(X.shape).cuda()
    session = open_session(LAYER, user_compute_stream=stream.cuda_stream)
    binding, source = session.io_binding(), torch.tensor(X).cuda()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.data_ptr())
    binding.bind_output("y", "cuda")
    torch.cuda.synchronize()
    for scale in (1, 2, 3):  # enqueued, recorded and replayed
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            torch.mul(source, scale, out=x)
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), peer_answers(LAYER, {"x": X * scale}))


@pytest.mark.parametrize("options", [{}, {"use_fp16": 1, "tolerance": 5e-3}])
def test_tuning_finds_winners_that_another_session_can_use(gpu, options):
    session = check(LAYER, {"x": X}, tunable_op_tuning_enable=1, **options)
    _, results = session.get_tuning_results()
    assert results["ep"] == CUDA
    assert {operation: len(named) for operation, named in results["results"].items()} == {
        "Gemm": 1,
        "Pointwise": 1,
    }
    other = check(LAYER, {"x": X}, **options)
    other.set_tuning_results(session.get_tuning_results(), error_on_invalid=True)
    assert pickle.loads(pickle.dumps(other)).get_tuning_results()[1] == results
    assert_close(other.run(None, {"x": X}), [Y], options.get("tolerance", 1e-5))


def test_stored_winners_are_used_but_not_those_of_another_gpu(simulation):
    model = graph(
        "g (float[n, 32] x) => (float[n, 32] y) { y = Gemm(x, w, b) }",
        w=floats(32, 32),
        b=floats(32),
    )
    session = check(model, {"x": X})
    _, results = session.get_tuning_results()
    results["results"] = {"Gemm": {"float32 1x5x32x32 NN bias": "unfused 1"}}
    with pytest.warns(UserWarning, match="their GPU"):
        session.set_tuning_results([results | {"validators": results["validators"] | {"GPU": "x"}}])
    assert not simulation.calls["kernel"]
    session.set_tuning_results([results])
    assert_close(session.run(None, {"x": X}), peer_answers(model, {"x": X}))
    assert simulation.calls["kernel"] == 1
