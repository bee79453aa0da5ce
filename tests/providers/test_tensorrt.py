"""What holds on any TensorRT: each test runs on the fakes, and on a real one if there is a GPU."""

from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library

import fake_tensorrt
import numpy as np
import pytest
from fake_tensorrt_sessions import (
    check,
    layer,
    open_session,
    placed,
    profile,
    reasons,
    reshaping,
    searching,
    with_weights,
)
from models import assert_same, floats, parse, peer_answers

from onnxjit import errors

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True, params=["10.0.1", "11.4.0.106", "real"])
def tensorrt(request):
    if request.param == "real":
        if not find_library("cuda"):
            pytest.skip("there is no NVIDIA driver")
        pytest.importorskip("tensorrt")
        cudart = pytest.importorskip("cuda.bindings.runtime")
        if not cudart.cudaGetDeviceCount()[1]:
            pytest.skip("there is no GPU")
        yield
    else:
        with fake_tensorrt.installed(request.param):
            yield


def test_a_static_model():
    session = open_session(model := layer(3))
    assert placed(session) == [["MatMul", "Relu"]]
    check(session, model, x=floats(3, 8))


def test_shapes_that_change_even_to_nothing():
    session = open_session(model := layer())
    for rows in (3, 5, 1, 0, 3):
        check(session, model, x=floats(rows, 8))


def test_each_of_the_users_profiles_serves_its_shapes():
    shapes = profile("x:1x8,x:10x8", "x:2x8,x:12x8", "x:4x8,x:16x8")
    session = open_session(model := layer(), **shapes)
    for rows in (1, 16, 4, 10):
        check(session, model, x=floats(rows, 8))
    with pytest.raises(errors.EPFail, match=r"'x' is \[7, 8\], not from \[1, 8\] to \[4, 8\]"):
        session.run(None, {"x": floats(7, 8)})
    check(session, model, x=floats(2, 8))


def test_an_input_that_is_a_shape():
    session = open_session(model := reshaping(), trt_op_types_to_exclude="")
    assert placed(session) == [["Reshape", "Softmax"]]
    for shape in ([3, 4], [2, 6], [3, 4]):
        check(session, model, x=floats(12), shape=np.array(shape))


def test_outputs_whose_size_is_data():
    session = open_session(model := searching(), trt_op_types_to_exclude="")
    assert placed(session) == [["Relu", "NonZero", "Neg"]]
    for x in (floats(200), np.ones(200, np.float32), -np.ones(200, np.float32), floats(200)):
        check(session, model, x=x)


def test_an_excluded_operator_runs_on_the_cpu_between_two_engines():
    session = open_session(model := searching(), trt_op_types_to_exclude="NonZero")
    assert placed(session) == [["Relu"], ["Neg"]]
    check(session, model, x=floats(20))


def test_what_the_parser_refuses_runs_on_the_cpu():
    model = parse("""g (float[5, 2, 2] x) => (float[5] y) {
        a = Tanh(x)
        b = Det(a)
        y = Exp(b)
    }""")
    session = open_session(model)
    assert placed(session) == [["Tanh"], ["Exp"]]
    assert "parser refuses" in reasons(session)["Det"]
    check(session, model, x=floats(5, 2, 2))


def test_float64_is_not_narrowed():
    model = parse("""g (float[4] x) => (float[4] y) {
        big = Constant<value = double {1e10}>()
        wide = Cast<to = 11>(x)
        sum = Add(wide, big)
        back = Sub(sum, big)
        narrow = Cast<to = 1>(back)
        y = Tanh(narrow)
    }""")
    session = open_session(model)
    assert placed(session) == [["Tanh"]]
    assert "float64" in reasons(session)["Add"]
    check(session, model, x=floats(4))


def test_other_domains_are_not_mistaken_for_the_standard():
    model = parse(
        "g (float[4] x) => (float[4] y) { a = com.microsoft.Gelu(x) y = Tanh(a) }", com_microsoft=1
    )
    session = open_session(model)
    assert "com.microsoft" in reasons(session)["Gelu"]
    check(session, model, x=floats(4))


def test_float16_is_used_on_request():
    model, feed = layer(3), {"x": floats(3, 8)}
    [got], [want] = (
        open_session(model, trt_fp16_enable=True).run(None, feed),
        peer_answers(model, feed),
    )
    assert_same(got, want, rtol=1e-2, atol=1e-2)
    assert not np.array_equal(got, want)


def test_float16_spares_what_would_overflow():
    model = parse("""g (float[3, 8] x) => (float[3, 4] squares, float[3, 4] masked) {
        h = MatMul(x, w)
        squares = Mul(h, h)
        masked = Add(h, mask)
    }""")
    with_weights(model, w=np.full((8, 4), 100, np.float32), mask=np.float32([0, -1e30, 0, 0]))
    check(open_session(model, trt_fp16_enable=True), model, x=np.ones((3, 8), np.float32))


def test_a_changed_weight_never_meets_a_cached_engine(tmp_path):
    caches = {"trt_engine_cache_enable": True, "trt_timing_cache_enable": True}
    for scale in (1, 2, 1):
        model = layer(3, scale)
        check(open_session(model, trt_engine_cache_path=tmp_path, **caches), model, x=floats(3, 8))
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".engine", ".engine", ".timing"]


def test_threads_share_a_session():
    session = open_session(model := layer())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check(session, model, x=floats(1 + n % 7, 8) + n), range(40)))
