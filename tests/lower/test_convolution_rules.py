"""Convolutions that become other convolutions."""

import pytest
from native import Compiled, f32, sweep, weights

from onnxjit import tensor as T


def compiled(shape, filters, *, sizes=({},), padding=1, stride=1, gap=1, groups=1):
    def layer(x):
        def each(setting):
            return setting if isinstance(setting, list) else [setting] * (x.rank - 2)

        sides = {"before": each(padding), "after": each(padding)[::-1], "groups": groups}
        return T.convolve(x, weights(*filters), strides=each(stride), dilations=each(gap), **sides)

    code = Compiled(layer, f32(*shape))
    for each in sizes:
        code.compare(*code.samples(**each))
    return code


@pytest.mark.parametrize(
    ("filters", "settings"),
    [
        ((9, 9, 16, 3), {"padding": 4}),
        ((5, 5, 16, 1), {"padding": [3, 5], "gap": 2}),
        ((7, 6, 16, 4), {"padding": 3, "stride": [2, 1]}),
    ],
)
def test_the_taps_of_few_wide_filters_become_columns(filters, settings):
    sizes = sweep(b=[2], h=[1, 12], w=[1, 2, 19])
    code = compiled(("b", "h", "w", 16), filters, sizes=sizes, **settings)
    assert code.kernels[1:] == ["Nest"]


@pytest.mark.parametrize(
    ("filters", "settings"),
    [((9, 9, 16, 5), {}), ((3, 3, 16, 3), {}), ((9, 9, 16, 3), {"stride": 2})],
)
def test_other_filters_keep_their_taps(filters, settings):
    assert "Nest" not in compiled((1, 12, 12, 16), filters, **settings).kernels


@pytest.mark.parametrize(
    ("window", "settings"),
    [
        ((3, 3, 3), {}),
        ((1, 3, 3), {"padding": [0, 1, 1]}),
        ((2, 3, 3), {"stride": [2, 1, 1], "gap": [2, 1, 1]}),
    ],
)
def test_three_axes_use_minimal_filters_on_two(window, settings):
    sizes = sweep(b=[0, 2], d=[1, 4])
    code = compiled(("b", "d", 24, 24, 32), (*window, 32, 48), sizes=sizes, **settings)
    assert "Winograd" in code.kernels


@pytest.mark.parametrize(
    ("filters", "settings"),
    [((3, 3, 3, 32, 48), {"stride": 2}), ((3, 3, 3, 16, 48), {"groups": 2})],
)
def test_three_axes_stay_where_no_minimal_filter_applies(filters, settings):
    assert len(compiled((1, 3, 16, 16, 32), filters, **settings).kernels) == 1


@pytest.mark.parametrize(
    ("width", "padding", "kernel"), [(64, 0, "Winograd"), (65, 0, "Gemm"), (64, 1, "Gemm")]
)
def test_a_filter_as_wide_as_its_image_reads_it_as_channels(width, padding, kernel):
    code = compiled((2, 90, width, 1), (3, 64, 1, 48), padding=padding)
    assert code.families[-1] == kernel
