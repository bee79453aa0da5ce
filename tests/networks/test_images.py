import numpy as np
import pytest
from extensions import Fixed, assert_like_ort, codes, normal, one_node
from harness import run

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.ops.resize import resize


def node(op, *inputs, version=19, dynamic=5, **attributes):
    return one_node("", op, inputs, version=version, dynamic=dynamic, **attributes)


def scales(*values):
    return Fixed([1, 1, *values], np.float32)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("factors", [(3, 0.5), (1.5, 1.3)])
def test_nearest(rounding, transformation, factors):
    method = {"nearest_mode": rounding, "coordinate_transformation_mode": transformation}
    assert_like_ort(*node("Resize", normal(1, 2, 5, 9), None, scales(*factors), **method))


def test_nearest_by_a_whole_scale_is_a_view_with_plain_sizes():
    height = dims.symbol("height")
    with T.tracing():
        y = resize(T.parameter("x", [height], T.F32), scales=T.constant([2], T.F32))
    assert y.shape == (2 * height,)
    assert y.op.reads == (y.op.at[0] // 2,)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    "method",
    [
        {"exclude_outside": 1, "antialias": 1},
        {"coordinate_transformation_mode": "half_pixel_symmetric"},
        {"coordinate_transformation_mode": "pytorch_half_pixel"},
    ],
)
@pytest.mark.parametrize("target", [[scales(2, 0.3)], [None, Fixed([2, 3, 1, 17], np.int64)]])
def test_blends(mode, method, target):
    assert_like_ort(*node("Resize", normal(2, 3, 6, 11), None, *target, mode=mode, **method))


def test_resizing_axes_that_are_usually_left_alone():
    factors = np.float32([1, 2, 2, 1])
    assert_like_ort(*node("Resize", normal(2, 4, 5, 3), None, factors, mode="linear"))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x = normal(1, 2, 5, 7)
    assert_like_ort(*node("Upsample", x, version=7, scales=[1, 1, 2, 1.5], mode=mode))
    assert_like_ort(*node("Upsample", x, scales(3, 1.2), version=9, mode=mode))
    assert_like_ort(*node("Resize", x, scales(0.75, 0.6), version=10, mode=mode))


def test_blended_integers_are_rounded_and_saturate():
    x = codes(1, 1, 4, 6)
    [exact] = run(*node("Resize", x.astype(np.float32), None, scales(2, 2), mode="cubic"))
    [y] = run(*node("Resize", x, None, scales(2, 2), mode="cubic"))
    np.testing.assert_array_equal(y, np.rint(exact).clip(0, 255).astype(np.uint8), strict=True)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("wrap", [Fixed, np.asarray])
def test_bad_scales_are_refused(bad, wrap):
    with pytest.raises(errors.InvalidArgument, match="scales must be positive and finite"):
        run(*node("Resize", normal(2, 3), None, wrap(np.float32([1, bad]))))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(mode, padding):
    inputs = normal(2, 3, 5, 4), 2 * normal(2, 6, 7, 2)
    method = {"mode": mode, "padding_mode": padding, "align_corners": int(mode == "bilinear")}
    assert_like_ort(*node("GridSample", *inputs, **method))


def test_grid_sample_survives_places_that_are_not_finite():
    grid = np.float32([[[[np.nan, 0], [np.inf, 0], [0, -np.inf], [1e30, 1e30]]]])
    [y] = run(*node("GridSample", normal(1, 1, 3, 3), grid, mode="nearest"))
    assert y.tolist() == [[[[0, 0, 0, 0]]]]


REGIONS = np.float32(
    [[0, 0, 9, 7], [2.5, 3, 4, 16], [-6, -5, 30, 6], [3, 3, 3, 3], [40, 40, 50, 50]]
)


@pytest.mark.parametrize(("version", "sampling_ratio"), [(10, 0), (16, 0), (16, 2)])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(version, sampling_ratio, mode):
    inputs = normal(2, 3, 8, 9), REGIONS, np.int64([1, 0, 1, 0, 0])
    bins = {"output_height": 2, "output_width": 3, "sampling_ratio": sampling_ratio}
    assert_like_ort(
        *node("RoiAlign", *inputs, version=version, mode=mode, spatial_scale=0.5, **bins)
    )


def test_roi_align_of_no_regions():
    [y] = run(*node("RoiAlign", normal(1, 3, 4, 4), REGIONS[:0], np.int64([])))
    assert y.shape == (0, 3, 1, 1)


def test_max_roi_pool():
    rois = np.column_stack([np.float32([1, 0, 1, 0, 0]), REGIONS])
    inputs = normal(2, 3, 8, 9), rois
    assert_like_ort(*node("MaxRoiPool", *inputs, pooled_shape=[2, 3], spatial_scale=0.5))


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize(("most", "least_score"), [(5, None), (2**62, 0.3), (0, None), (9, 50.0)])
def test_non_max_suppression(centered, most, least_score):
    boxes, scores = abs(normal(2, 70, 4)), normal(2, 3, 70).round(1)
    least = None if least_score is None else np.float32([least_score])
    inputs = boxes, scores, np.int64([most]), Fixed([0.3], np.float32), least
    assert_like_ort(*node("NonMaxSuppression", *inputs, center_point_box=centered))


def test_non_max_suppression_of_no_boxes():
    [y] = run(*node("NonMaxSuppression", normal(1, 0, 4), normal(1, 2, 0), Fixed([3], np.int64)))
    assert y.shape == (0, 3)
