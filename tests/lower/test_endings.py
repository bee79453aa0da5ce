"""Host steps that run after the native program, and those that must stay inside it."""

import numpy as np
import pytest
from models import floats, parse, peer_answers
from native import Compiled, Input, f32

import onnxjit
from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized
from onnxjit.lower.endings import split_endings
from onnxjit.runtime.host.boxes import box

CLASSIFIER = """
g (float[n, 3] x) => (float[n, 3] a, seq(map(int64, float)) maps, float[n, 3] b) {
    a = Neg(x)
    b = Softmax(x)
    maps = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 3, 5]> (b)
}"""


def boxed(x, function=box):
    return T.host_call(function, [x], [((), T.OBJECT)])[0]


def test_zipmap_is_an_ending_between_other_outputs():
    model = parse(CLASSIFIER, ai_onnx_ml=3)
    with specialized(load(model.SerializeToString()), None, speculate=True) as traced:
        _, (first, ending, last) = split_endings(traced.block)
    assert (first, ending.origin, last) == (0, "ZipMap node 'maps'", 2)

    session = onnxjit.InferenceSession(model.SerializeToString())
    for rows in (4, 1, 4):
        feed = {"x": floats(rows, 3)}
        (a, maps, b), wanted = session.run(None, feed), peer_answers(model, feed)
        np.testing.assert_array_equal(a, wanted[0])
        np.testing.assert_allclose(b, wanted[2], 1e-5)
        assert maps == [pytest.approx(row, 1e-5) for row in wanted[1]]


@pytest.mark.parametrize(
    ("function", "given", "inside"),
    [
        (lambda x: boxed(-x), f32(3), 0),
        (lambda x: [boxed(-x)] * 2, f32(3), 1),
        (lambda x: [y := boxed(-x), boxed(y)], f32(3), 2),
        (lambda x: T.host_call(np.sum, [x], [((), T.F32)]), f32(3), 1),
        (lambda x: T.host_call(np.sum, [x], [((), T.OBJECT)] * 2)[0], f32(3), 1),
        (boxed, Input((3,), T.OBJECT), 1),
    ],
    ids=["ending", "twice an output", "read again", "no box", "two results", "of strings"],
)
def test_only_a_box_that_nothing_else_needs_is_an_ending(function, given, inside):
    assert len(Compiled(function, given).program.host_steps) == inside


def test_a_failing_ending_names_its_node():
    def refuse(x):
        raise ValueError("no labels")

    def function(x):
        T.scope.current_scope().origin = "the last node"
        return boxed(-x, refuse)

    with pytest.raises(errors.Fail, match="the last node: no labels"):
        Compiled(function, f32(3)).run(floats(3))
