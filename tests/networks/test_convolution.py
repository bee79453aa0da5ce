import numpy as np
import onnx
import pytest
from extensions import Fixed, assert_like_ort, codes, normal, one_node
from harness import run

from onnxjit import errors


def node(op, *inputs, version=19, dynamic=5, **attributes):
    return one_node("", op, inputs, version=version, dynamic=dynamic, **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("space", [(7, 8), (9, 4)])
def test_conv_pads_itself_at_any_size(auto_pad, space):
    inputs = normal(2, 4, *space), Fixed(normal(6, 2, 4, 2)), Fixed(normal(6))
    assert_like_ort(*node("Conv", *inputs, auto_pad=auto_pad, strides=[2, 3], group=2))


@pytest.mark.parametrize("wrap", [Fixed, np.asarray])
@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ([16], {"strides": [8], "pads": [4, 4]}),
        ([3], {"strides": [2], "pads": [5, 4]}),
        ([2], {"strides": [5], "output_padding": [3]}),
        ([3], {"strides": [2], "dilations": [4]}),
        ([2, 2], {"strides": [2, 2]}),
        ([3, 4], {"strides": [3, 2], "dilations": [2, 3], "group": 2, "pads": [1, 0, 2, 3]}),
        ([3, 4], {"strides": [2, 1], "auto_pad": "SAME_LOWER", "group": 4}),
        ([3, 3], {"strides": [2, 2], "output_shape": [10, 11]}),
        ([1, 2, 3], {"strides": [1, 2, 2], "output_padding": [0, 1, 1]}),
    ],
)
def test_conv_transpose(kernel, attributes, wrap):
    x = normal(2, 4, *[5, 6, 3][: len(kernel)])
    weights, bias = wrap(normal(4, 3, *kernel)), wrap(normal(3 * attributes.get("group", 1)))
    assert_like_ort(*node("ConvTranspose", x, weights, bias, **attributes))


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [(3, 2, 1), (4, 2, 1), (2, 3, 1), (3, 2, 2), (5, 4, 6), (4, 3, 2)],
)
def test_conv_transpose_keeps_a_nan_to_the_outputs_that_read_it(kernel, stride, dilation):
    x = normal(1, 2, 5, 4)
    x[0, 1, 2, 1] = np.nan
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 3, 0, 1]}
    assert_like_ort(
        *node("ConvTranspose", x, normal(2, 3, kernel, kernel), normal(3), **attributes)
    )


@pytest.mark.parametrize(
    ("op", "extra"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1, 0, 2, 1], "ceil_mode": 1},
        {"pads": [1, 1, 0, 0], "dilations": [2, 1]},
        {"auto_pad": "SAME_LOWER"},
    ],
)
def test_pools_at_any_size(op, extra, window):
    x = normal(2, 3, 9, 7)
    assert_like_ort(*node(op, x, kernel_shape=[3, 2], strides=[3, 2], **window, **extra))


def test_an_average_does_not_count_what_overhangs_the_padding():
    x = np.float32([[[1, 2, 3, 4, 5]]])
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert run(*node("AveragePool", x, **window))[0].tolist() == [[[1.5, 3.5, 5]]]


def test_global_lp_pool():
    assert_like_ort(*node("GlobalLpPool", normal(2, 3, 4, 5), p=3))


def test_max_pool_finds_the_least_integer_and_not_the_padding():
    x = np.full((1, 1, 2), -128, np.int8)
    _, indices = run(*node("MaxPool", x, outputs=2, kernel_shape=[2], pads=[1, 1]))
    assert indices.tolist() == [[[0, 0, 1]]]


def test_an_empty_batch():
    [y] = run(*node("Conv", normal(0, 2, 5), Fixed(normal(3, 2, 2))))
    assert y.shape == (0, 3, 4)


def test_integer_padding_is_the_zero_point():
    inputs = codes(2, 3, 5, 6), Fixed(codes(4, 3, 3, 3)), np.uint8(77), Fixed(130, np.uint8)
    assert_like_ort(*node("ConvInteger", *inputs, pads=[1, 2, 1, 0]))


def test_qlinear_conv_with_a_scale_for_each_filter():
    x = codes(2, 4, 5, 6), Fixed(0.02, np.float32), Fixed(120, np.uint8)
    w = Fixed(codes(6, 2, 3, 3)), Fixed(abs(normal(6)) / 100), Fixed(128, np.uint8)
    y = Fixed(0.1, np.float32), Fixed(101, np.uint8)
    bias = Fixed(np.arange(6) * 500, np.int32)
    assert_like_ort(*node("QLinearConv", *x, *w, *y, bias, group=2, pads=[1] * 4), steps=1)


def test_deform_conv_with_groups():
    x, weights, bias = normal(2, 4, 6, 5), Fixed(normal(6, 2, 3, 2)), Fixed(normal(6))
    inputs = x, weights, 2 * normal(2, 24, 3, 3), bias, normal(2, 12, 3, 3)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    assert_like_ort(*node("DeformConv", *inputs, group=2, offset_group=2, **window))


def test_col2im_sums_overlapping_blocks():
    inputs = normal(2, 18, 16), np.int64([7, 6]), Fixed([3, 2], np.int64)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    assert_like_ort(*node("Col2Im", *inputs, **window))


@pytest.mark.parametrize(
    ("image", "block", "strides", "pads"),
    [
        ([47], [10], [4], [3, 1]),
        ([30], [12], [1], [0, 0]),
        ([11], [2], [3], [0, 0]),
        ([8, 9], [2, 3], [2, 3], [0, 0, 0, 0]),
        ([7, 12], [3, 5], [1, 2], [1, 0, 2, 3]),
        ([4, 3, 5], [2, 2, 3], [1, 1, 2], [0] * 6),
    ],
)
def test_overlap_add(image, block, strides, pads):
    reach = np.add(image, np.reshape(pads, (2, -1)).sum(0))
    stops = np.prod((reach - block) // strides + 1)
    inputs = normal(2, 3 * np.prod(block), stops), np.int64(image), Fixed(block, np.int64)
    assert_like_ort(*node("Col2Im", *inputs, strides=strides, pads=pads))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Conv", [(1, 3, 5), (2, 4, 3)], {}, "channels of the input and of the weights"),
        ("Conv", [(1, 3, 2), (2, 3, 5)], {}, "a window of 5 does not fit in 2"),
        ("Conv", [(1, 3, 5), (2, 3, 3), (5,)], {}, r"the bias must have shape \[2\]"),
        ("Conv", [(1, 3, 5), (2, 3, 3)], {"strides": [0]}, "strides cannot be less than 1"),
        ("ConvTranspose", [(1, 3, 2), (3, 2, 2)], {"pads": [3, 3]}, "padding is longer"),
        ("MaxPool", [(1, 3, 5)], {"kernel_shape": [2, 2]}, "the kernel has 2 axes, not 1"),
    ],
)
def test_errors_say_what_is_wrong(op, inputs, attributes, message):
    with pytest.raises(errors.Error, match=f"{op} node .*{message}"):
        run(*node(op, *(normal(*shape) for shape in inputs), **attributes))


def test_a_lone_filter_of_a_group_leaves_its_neighbours_bytes_alone():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        lone (float[2, 4, 11] x, float[4, 1, 4] w) => (uint8[2, 4, 8] y) {
            sums = Conv <group = 4> (x, w)
            y = Cast <to = 2> (sums)
        }""")
    feed = {"x": codes(2, 4, 11) % 4 + np.float32(1), "w": codes(4, 1, 4) % 4 + np.float32(1)}
    assert_like_ort(model, feed)
