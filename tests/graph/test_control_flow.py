import numpy as np
import pytest
from harness import evaluate, run
from models import assert_same, floats, parse, peer_answers

from onnxjit import errors


def check(model, *feeds):
    for feed in feeds:
        want = peer_answers(model, feed)
        assert_same(evaluate(model, feed), want)
        assert_same(run(model, feed), want)


def test_branches_read_outer_tensors_weights_and_shapes():
    model = parse("""
        m (bool c, float[n,2] x) => (float[?,?] y) <float[2,2] w = {1,2,3,4}, int64[2] o = {1,0}> {
            shape = Shape(x)
            flipped = Gather(shape, o)
            y = If(c) <
                then_branch = t () => (float[?,?] a) { a = MatMul(x, w) },
                else_branch = e () => (float[?,?] b) { b = Reshape(x, flipped) }>
        }""")
    check(model, *({"c": np.array(c), "x": floats(3, 2)} for c in (True, False)))


def test_a_branch_that_cannot_work_fails_only_when_it_is_taken():
    model = parse("""
        m (bool c, float[6] x) => (float[?] y) <int64[1] five = {5}> {
            y = If(c) <
                then_branch = t () => (float[?] a) { [bad] a = Reshape(x, five) },
                else_branch = e () => (float[?] b) { b = Neg(x) }>
        }""")
    x = floats(6)
    assert_same(run(model, {"c": np.array(False), "x": x}), [-x])
    with pytest.raises(errors.Fail, match=r"Reshape node 'bad'.*\[6\].*\[5\]"):
        run(model, {"c": np.array(True), "x": x})


SQUEEZE_IF_ONE = """
    y = If(c) <
        then_branch = t () => (float[] a) <int64[1] axes = {0}> { a = Squeeze(x, axes) },
        else_branch = e () => (float[] b) { b = Identity(x) }>
"""


def test_branches_of_different_ranks_are_settled_by_the_sizes():
    model = parse(f"""
        m (float[n,k] x) => (float[] y) <int64[1] one = {{1}}> {{
            rows = Shape<end = 1>(x)
            c = Equal(rows, one)
            {SQUEEZE_IF_ONE}
        }}""")
    check(model, {"x": floats(1, 3)}, {"x": floats(2, 3)})


def test_branches_of_different_ranks_cannot_depend_on_much_data():
    model = parse(f"""
        m (float[n,k] x) => (float[] y) <float zero = {{0}}> {{
            total = ReduceSum(x)
            c = Less(total, zero)
            {SQUEEZE_IF_ONE}
        }}""")
    with pytest.raises(errors.NotImplemented, match=r"If node 'y'.*different ranks.*data in 'x'"):
        run(model, {"x": floats(1, 1000)})


def test_an_input_that_a_nested_block_needs_early_is_pinned():
    model = parse("""
        m (bool c, float[2,3] x, int64[1] axes) => (float[?,?] y) {
            y = If(c) <
                then_branch = t () => (float[?,?] a) { a = ReduceSum(x, axes) },
                else_branch = e () => (float[?,?] b) { b = Neg(x) }>
        }""")
    check(model, *({"c": np.array(True), "x": floats(2, 3), "axes": np.array([a])} for a in (0, 1)))


def test_a_setting_that_changes_from_trip_to_trip_is_refused():
    model = parse("""
        m (int64 trips, float[2,3] x) => (float[?,?] y) <int64[1] one = {1}> {
            y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?,?] s) => (bool on, float[?,?] t) {
                on = Identity(go)
                axes = Reshape(i, one)
                t = ReduceSum(s, axes)
            }>
        }""")  # noqa: E501
    with pytest.raises(errors.NotImplemented, match=r"ReduceSum node 't'.*while the model runs"):
        run(model, {"trips": np.array(2), "x": floats(2, 3)})


def test_a_loop_stacks_each_value_of_its_counter():
    model = parse("""
        m (int64 trips) => (int64[?] y) {
            y = Loop(trips, "") <body = b (int64 i, bool go) => (bool on, int64 out) {
                on = Identity(go)
                out = Identity(i)
            }>
        }""")
    for trips in (3, 0, -2):
        assert_same(run(model, {"trips": np.array(trips)}), [np.arange(trips)])


def test_a_while_loop_with_a_growing_state_and_one_that_stays():
    model = parse("""
        m (float[n] x, float[1] step, float limit, bool start) => (float[?] y, float[1] s, float[?] z) {
            y, s, z = Loop("", start, x, step) <
                body = b (int64 i, bool go, float[?] old, float[1] same)
                      => (bool on, float[?] new, float[1] kept, float total) {
                    new = Concat<axis = 0>(old, same)
                    kept = Identity(same)
                    total = ReduceSum<keepdims = 0>(new)
                    on = Less(total, limit)
                }>
        }""")  # noqa: E501
    feed = {"x": floats(2), "step": np.ones(1, "f"), "limit": np.array(40, "f")}
    check(model, feed | {"start": np.array(True)}, feed | {"start": np.array(False)})


def test_nested_loops_swap_their_states():
    model = parse("""
        m (int64 trips, float[n] x, float[n] y) => (float[n] p, float[n] q) {
            p, q = Loop(trips, "", x, y) <
                body = outer (int64 i, bool go, float[n] a, float[n] b)
                          => (bool on, float[n] c, float[n] d) {
                    on = Identity(go)
                    c = Identity(b)
                    d = Loop(i, "", a) <
                        body = inner (int64 j, bool go2, float[n] e) => (bool on2, float[n] f) {
                            on2 = Identity(go2)
                            f = Add(e, x)
                        }>
                }>
        }""")
    check(model, {"trips": np.array(4), "x": floats(5), "y": np.ones(5, "f")})


SUMMING_BODY = """
    body = b (float[2] old, float[2] item) => (float[2] new, float[2] out) {
        new = Add(old, item)
        out = Mul(new, item)
    }"""


def test_scan_follows_axes_and_directions():
    model = parse(f"""
        m (float[2] first, float[2,t] x) => (float[2] last, float[2,t] all) {{
            last, all = Scan(first, x) <
                num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1], {SUMMING_BODY}>
        }}""")
    check(model, {"first": floats(2), "x": floats(2, 5)})
    assert_same(run(model, {"first": floats(2), "x": floats(2, 0)}), [floats(2), floats(2, 0)])


def test_the_scan_of_opset_8_takes_a_length_for_each_row():
    model = parse(
        f"""
        m (int64[n] lengths, float[n,2] first, float[n,t,2] x) => (float[n,2] y, float[n,t,2] z) {{
            y, z = Scan(lengths, first, x) <num_scan_inputs = 1, directions = [1], {SUMMING_BODY}>
        }}""",
        opset=8,
    )
    feed = {"lengths": np.array([4, 1, 3]), "first": floats(3, 2), "x": floats(3, 4, 2)}
    check(model, feed)
    with pytest.raises(errors.InvalidArgument, match="4 steps cannot have the length 5"):
        run(model, feed | {"lengths": np.array([4, 5, 3])})


def test_a_condition_must_be_one_value():
    model = parse("""
        m (bool[n] c, float x) => (float y) {
            y = If(c) <then_branch = t () => (float a) { a = Neg(x) },
                       else_branch = e () => (float b) { b = Abs(x) }>
        }""")
    with pytest.raises(errors.Fail, match=r"If node 'y'.*one element.*\[2\]"):
        run(model, {"c": np.ones(2, bool), "x": floats()})
