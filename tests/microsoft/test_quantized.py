import numpy as np
import onnxruntime
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node
from models import assert_same

import onnxjit


def coding(scale, zero_point, dtype=np.uint8):
    return [Fixed(scale, np.float32), Fixed(zero_point, dtype)]


def weights(*shape):
    """Small enough that ONNX Runtime's sums of pairs cannot saturate on any CPU."""
    return Fixed(codes(*shape, dtype=np.int8) // 2)


IMAGE = [codes(2, 4, 7, 6), *coding(0.031, 120)]
OTHER = [codes(4, 1, 6, seed=1), *coding(0.017, 90)]
SIGNED = [codes(2, 4, 7, 6, dtype=np.int8), *coding(0.031, -3, np.int8)]
OUT, UNIT = coding(0.043, 110), coding(1 / 256, 0)
COLUMNS = coding(abs(normal(5)) / 100, np.zeros(5), np.int8)
GEMM = [codes(9, 16), *coding(0.02, 131), weights(5, 16), *COLUMNS, Fixed(np.arange(5), np.int32)]
WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", [*IMAGE, *OTHER, *OUT], {}),
        ("QLinearMul", [*IMAGE, *OTHER, *OUT], {}),
        ("QLinearAdd", [*SIGNED, *SIGNED, *coding(0.043, 9, np.int8)], {}),
        ("QLinearSigmoid", [*IMAGE, *UNIT], {}),
        ("QLinearLeakyRelu", [*SIGNED, *coding(0.02, -50, np.int8)], {"alpha": 0.2}),
        ("QLinearSoftmax", [*IMAGE, *UNIT], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [*IMAGE, *UNIT], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", [*IMAGE, *OUT], WINDOW),
        ("QLinearAveragePool", [*IMAGE, *OUT], WINDOW | {"channels_last": 1}),
        ("QLinearGlobalAveragePool", [*IMAGE, *OUT], {}),
        ("QLinearGlobalAveragePool", [*IMAGE, *OUT], {"channels_last": 1}),
        ("QLinearConcat", [*OUT, *IMAGE, IMAGE[0], *OUT], {"axis": 1}),
        ("QLinearWhere", [normal(7, 1) > 0, *IMAGE, *OTHER, *OUT], {}),
        ("QLinearConv", [*IMAGE, weights(5, 6, 3, 3), *COLUMNS, *OUT], {"channels_last": 1}),
        ("NhwcMaxPool", IMAGE[:1], WINDOW),
        ("QuantizeLinear", [normal(3, 4), *coding(1e-4, 30000, np.uint16)], {}),
        ("DequantizeLinear", [codes(3, 5, dtype=np.int8), *COLUMNS], {"axis": 1}),
        ("QGemm", GEMM, {"transB": 1, "alpha": 0.5}),
        ("QGemm", [*GEMM, *OUT], {"transB": 1}),
        ("DynamicQuantizeMatMul", [normal(2, 3, 16), weights(16, 5), *COLUMNS, normal(5)], {}),
        ("MatMulIntegerToFloat", [GEMM[0], weights(16, 5), GEMM[1], COLUMNS[0], GEMM[2]], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_like_ort(op, inputs, attributes):
    assert_like_ort(*one_node(MS, op, inputs, **attributes), steps=1)


@pytest.mark.parametrize("shape", [(2,), (2, 24)], ids=["per tensor", "per column"])
def test_lstm_is_within_the_rounding_of_eight_bits(shape):
    scales = coding(0.004 + abs(normal(*shape)) / 1000, np.zeros(shape), np.int8)
    inputs = [normal(4, 3, 5), weights(2, 5, 24), weights(2, 6, 24), Fixed(normal(2, 48) / 2)]
    inputs += [*[None] * 4, *scales, *scales]
    settings = {"hidden_size": 6, "direction": "bidirectional"}
    model = one_node(MS, "DynamicQuantizeLSTM", inputs, outputs=3, **settings)
    assert_like_ort(*model)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_a_quantized_lstm_has_one_scale_for_its_input_and_one_for_each_threads_states(threads):
    scales = coding([0.004], [0], np.int8)
    x = normal(4, 8, 5) * np.float32([1] * 4 + [0.1] * 4)[:, None]
    inputs = [x, weights(1, 5, 24), weights(1, 6, 24), *[None] * 5, *scales, *scales]
    model, feed = one_node(MS, "DynamicQuantizeLSTM", inputs, outputs=3, dynamic=2, hidden_size=6)

    def answers(engine):
        options = engine.SessionOptions()
        options.intra_op_num_threads = threads
        return engine.InferenceSession(model.SerializeToString(), options).run(None, feed)

    assert_same(answers(onnxjit), answers(onnxruntime), atol=1e-5)
