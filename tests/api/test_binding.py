"""`OrtValue`, `IOBinding`, and the other ways to run a session."""

import queue
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_same, floats, parse

import onnxjit
from onnxjit import OrtValue

MODEL = parse("m (float[n,2] x) => (float[n,2] y, float[n,2] z) { y = Add(x, x) z = Neg(x) }")
ENDLESS = """
    m (float x, bool go) => (float y) {
        y = Loop("", go, x) <body = b (int64 i, bool on, float a) => (bool still, float b) {
            still = Identity(on)
            b = Sin(a)
        }>
    }"""
X = floats(3, 2)


@pytest.fixture(scope="module")
def session():
    return onnxjit.InferenceSession(MODEL.SerializeToString())


@pytest.fixture(params=[onnxjit, onnxruntime], ids=["onnxjit", "onnxruntime"])
def engine(request):
    return request.param


@pytest.mark.parametrize("dtype", ["f", "d", "e", "?", "i1", "u2", "i4", "u8"])
def test_a_value_describes_itself_as_in_onnxruntime(dtype):
    array = np.ones((2, 3), dtype)
    questions = (
        "shape", "data_type", "element_type", "data_ptr", "tensor_size_in_bytes", "device_name",
        "has_value", "is_tensor", "is_sparse_tensor", "is_tensor_sequence", "__dlpack_device__",
    )  # fmt: skip
    ours, theirs = (e.OrtValue.ortvalue_from_numpy(array) for e in (onnxjit, onnxruntime))
    assert [getattr(ours, q)() for q in questions] == [getattr(theirs, q)() for q in questions]


@pytest.mark.parametrize("number", range(1, onnx.TensorProto.INT2 + 1))
def test_element_types_have_the_standards_numbers_and_names(number):
    value = OrtValue.ortvalue_from_numpy(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(number)))
    assert value.element_type() == number
    assert value.data_type() == f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"


def test_a_value_shares_its_memory():
    array = X.copy()
    value = OrtValue.from_dlpack(OrtValue.ortvalue_from_numpy(array))
    value.update_inplace(-X)
    assert_same([array, np.asarray(value)], [-X, -X])
    bits = X.astype(ml_dtypes.bfloat16).view("u2")
    halves = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16).numpy()
    assert halves.dtype == ml_dtypes.bfloat16 and np.shares_memory(halves, bits)


def test_values_go_in_and_come_out(engine):
    session = engine.InferenceSession(MODEL.SerializeToString())
    feed = {"x": engine.OrtValue.ortvalue_from_numpy(X)}
    [z] = session.run_with_ort_values(["z"], feed)
    assert_same(z.numpy(), -X)
    assert_same(session.run(["z"], {"x": z}), [X])


def test_a_value_may_hold_a_sequence():
    text = "m (seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }"
    session = onnxjit.InferenceSession(parse(text).SerializeToString())
    [y] = session.run_with_ort_values(None, {"x": list(X)})
    assert y.is_tensor_sequence() and y.data_type() == "seq(tensor(float))"
    assert_same(session.run(None, {"x": y}), [list(X)])


def test_a_dlpack_tensor_is_an_input(session):
    class Foreign:
        __dlpack__ = staticmethod(X.T.copy().T.__dlpack__)
        __dlpack_device__ = staticmethod(X.__dlpack_device__)

    assert_same(session.run(["z"], {"x": Foreign()}), [-X])


def test_text_is_not_read_as_a_number():
    text = "m (uint8 x) => (uint8 y) { y = Identity(x) }"
    session = onnxjit.InferenceSession(parse(text).SerializeToString())
    with pytest.raises(onnxjit.InvalidArgument, match="input: x"):
        session.run(None, {"x": b"12"})


def test_bound_buffers_are_read_and_written_in_place(engine):
    session = engine.InferenceSession(MODEL.SerializeToString())
    x, z = X.copy(), np.zeros_like(X)
    binding = engine.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_same([z, *binding.copy_outputs_to_cpu()], [-x, -x, 2 * x])
        assert binding.get_outputs()[0].data_ptr() == z.ctypes.data


def test_a_binding_serves_many_runs_and_follows_changes(session):
    x, y, binding = X.copy(), np.empty_like(X), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
    binding.bind_output("z")
    for _ in range(3):
        x += 1
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [x + x, -x])
    assert binding.rerun is not None

    binding.bind_cpu_input("x", y)
    for factor in (4, 8):
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [x * factor, x * -factor / 2])
    binding.bind_cpu_input("x", x[:2])
    with pytest.raises(onnxjit.InvalidArgument, match="destination"):
        session.run_with_iobinding(binding)


def test_an_output_may_be_bound_to_its_input(session):
    state = OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    binding.bind_output("z")
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [8 * X, -4 * X])


def test_an_output_without_a_buffer_follows_the_inputs_size(session):
    binding = session.io_binding()
    binding.bind_output("z")
    for x in (X, X[:1]):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert_same(binding.get_outputs()[0].numpy(), -x)


def test_wrong_bindings_are_refused(session):
    binding, small = session.io_binding(), OrtValue.ortvalue_from_shape_and_type([2, 2], "f")
    binding.bind_cpu_input("x", X)
    for message, mistake in {
        "At least one output": lambda: session.run_with_iobinding(binding),
        "input name: q": lambda: binding.bind_cpu_input("q", X),
        "output name: q": lambda: binding.bind_output("q"),
        "not on 'npu'": lambda: binding.bind_output("y", "npu"),
        "address 0": lambda: binding.bind_output("y", "cpu", 0, "f", X.shape, 0),
        "4 elements of float32": lambda: small.update_inplace(np.ones(4)),
    }.items():
        with pytest.raises(onnxjit.InvalidArgument, match=message):
            mistake()
    binding.bind_ortvalue_output("y", small)
    with pytest.raises(onnxjit.InvalidArgument, match=r"'y'.*\[2, 2\].*\[3, 2\]"):
        session.run_with_iobinding(binding)


def test_an_asynchronous_run_reports_outputs_or_an_error(session):
    reports = queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *report: reports.put(report), "mine")
    outputs, *rest = reports.get(timeout=60)
    assert_same(outputs, [-X])
    assert rest == ["mine", ""]
    session.run_async(None, {"x": X[0]}, lambda *report: reports.put(report), None)
    outputs, _, error = reports.get(timeout=60)
    assert outputs == [] and "Invalid rank" in error


def test_terminate_stops_a_run_that_has_begun():
    session = onnxjit.InferenceSession(parse(ENDLESS).SerializeToString())
    options = onnxjit.RunOptions()
    assert_same(session.run(None, {"x": 1.0, "go": False}, options), [np.array(1, "f")])
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(onnxjit.Fail, match="terminate"):
        session.run(None, {"x": np.array(1, "f"), "go": np.array(True)}, options)
    options.terminate = False
    assert_same(session.run(None, {"x": 2.0, "go": False}, options), [np.array(2, "f")])
