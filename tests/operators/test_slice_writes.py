"""ScatterND whose indices spell slices, and those that only look so."""

import numpy as np
import pytest
from models import floats
from native import Compiled, f32

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops.indexing import scatter_nd


@pytest.mark.parametrize(
    ("rows", "columns", "is_slice"),
    [
        (range(6), range(2, 7), True),
        (range(1, 5), range(9), True),
        ([4], [3], False),
        (range(6), range(0, 9, 2), False),
        (range(5, -1, -1), range(9), False),
        (range(-4, 0), range(9), False),
        ([0, 1, 3, 4], range(9), False),
    ],
)
def test_constant_indices(rows, columns, is_slice):
    places = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1)
    code = Compiled(
        lambda x, updates: scatter_nd(x, T.constant(places), updates),
        f32(6, 9, "n"),
        f32(*places.shape[:2], "n"),
    )
    x, updates = floats(6, 9, 5), floats(*places.shape[:2], 5)
    [got] = code.run(x, updates)
    x[np.ix_(rows, columns)] = updates
    np.testing.assert_array_equal(got, x)
    assert ("ScatterRows" not in code.kernels) == is_slice


@pytest.mark.parametrize("speculate", [False, True])
def test_ranges_of_any_length(speculate):
    def negate_all_but_the_first_column(x):
        rows, columns = shape = x.shape[0], x.shape[1] - 1
        lines = T.unsqueeze(T.arange(rows), 1), T.narrow(T.arange(columns + 1), 0, 1, columns)
        places = T.concat([T.unsqueeze(T.expand(line, shape), 2) for line in lines], 2)
        return scatter_nd(x, places, -T.narrow(x, 1, 1, columns))

    code = Compiled(negate_all_but_the_first_column, f32("m", "n"), speculate=speculate)
    assert ("ScatterRows" not in code.kernels) == speculate
    for x in (floats(1, 2), floats(3, 37)):
        np.testing.assert_array_equal(code.run(x)[0], np.c_[x[:, :1], -x[:, 1:]])


def test_a_slice_past_the_end_is_an_error():
    with pytest.raises(errors.InvalidArgument, match="index 4 is out of range"):
        Compiled(lambda x, y: scatter_nd(x, T.constant([[3], [4]]), y), f32(4), f32(2))
