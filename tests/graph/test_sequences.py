import numpy as np
import pytest
from harness import run
from models import assert_same, floats, parse, peer_answers

from onnxjit import errors
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized
from onnxjit.tensor.control import HostCall
from onnxjit.tensor.traversal import walk_block


def check(model, *feeds):
    for feed in feeds:
        assert_same(run(model, feed), peer_answers(model, feed))


def test_sequences_of_known_length_need_no_host_step():
    model = parse("""
        m (float[3,n] x, int64 at) => (float[n] item, float[3,n] joined, seq(float[n]) rest) {
            rows = SplitToSequence<keepdims = 0>(x)
            item = SequenceAt(rows, at)
            rest = SequenceErase(rows)
            more = SequenceInsert(rest, item)
            joined = ConcatFromSequence<axis = 0, new_axis = 1>(more)
        }""")
    with specialized(load(model.SerializeToString()), None, speculate=True) as traced:
        assert not any(isinstance(tensor.op, HostCall) for tensor in walk_block(traced.block))
    check(model, {"x": floats(3, 4), "at": np.array(-2)})


def test_a_loop_collects_tensors_of_growing_sizes():
    model = parse("""
        m (int64 trips, float[n] x) => (seq(float[?]) all, float[?] joined) <int64[1] z = {0}> {
            empty = SequenceEmpty()
            all = Loop(trips, "", empty) <
                body = b (int64 i, bool go, seq(float[?]) old) => (bool on, seq(float[?]) new) {
                    on = Identity(go)
                    end = Unsqueeze(i, z)
                    head = Slice(x, z, end)
                    new = SequenceInsert(old, head)
                }>
            joined = ConcatFromSequence<axis = 0>(all)
        }""")
    check(model, {"trips": np.array(4), "x": floats(6)})


def test_a_sequence_input_is_indexed_and_checked():
    model = parse("""
        m (seq(float[]) items, int64 at) => (float[] y, int64 count) {
            [pick] y = SequenceAt(items, at)
            count = SequenceLength(items)
        }""")
    items = [floats(2, 3), floats(1, 5)]
    check(model, {"items": items, "at": np.array(-1)})
    with pytest.raises(errors.InvalidArgument, match=r"'pick': position 2 .* length 2"):
        run(model, {"items": items, "at": np.array(2)})
    with pytest.raises(errors.NotImplemented, match=r"'pick'.*rank"):
        run(model, {"items": [floats(2), floats(2, 2)], "at": np.array(0)})


def test_an_axis_of_unknown_size_is_split_at_run_time():
    model = parse("""
        m (float[n,2] x, int64 step) => (seq(float[?,2]) parts) { parts = SplitToSequence(x, step) }
    """)
    check(model, {"x": floats(7, 2), "step": np.array(3)})
    with pytest.raises(errors.Fail, match="cannot split an axis of size 7 by 0"):
        run(model, {"x": floats(7, 2), "step": np.array(0)})


def test_sequence_map_may_change_the_type_and_read_outer_values():
    model = parse("""
        m (seq(float[n]) items, float limit) => (seq(bool[n]) y) {
            y = SequenceMap(items) <body = b (float[n] x) => (bool[n] z) { z = Less(x, limit) }>
        }""")
    check(model, {"items": [floats(3), floats(5)], "limit": floats()})
    assert run(model, {"items": [], "limit": floats()}) == [[]]


def test_a_branch_decides_whether_an_optional_is_present():
    model = parse("""
        m (bool c, float[n] x) => (optional(float[n]) maybe, bool has, float[n] y) {
            maybe = If(c) <
                then_branch = t () => (optional(float[n]) a) { a = Optional(x) },
                else_branch = e () => (optional(float[n]) b) { b = Optional<type: type_proto = float[n]>() }>
            has = OptionalHasElement(maybe)
            y = If(has) <
                then_branch = t2 () => (float[n] d) { d = OptionalGetElement(maybe) },
                else_branch = e2 () => (float[n] f) { f = Neg(x) }>
        }""")  # noqa: E501
    x = floats(3)
    assert_same(run(model, {"c": np.array(True), "x": x}), [x, np.array(True), x])
    assert_same(run(model, {"c": np.array(False), "x": x}), [None, np.array(False), -x])


def test_a_sequence_is_no_operand_of_arithmetic():
    model = parse("m (seq(float[n]) x) => (float[n] y) { y = Neg(x) }")
    with pytest.raises(errors.InvalidGraph, match="Neg node 'y': input 0 cannot be a sequence"):
        run(model, {"x": [floats(2)]})


@pytest.mark.parametrize("rows", ["3", "n"])
def test_unbind_as_pytorch_exports_it(rows):
    model = parse(f"""
        m (float[{rows},2] x) => (seq(float[2]) parts) <int64 one = {{1}}> {{
            parts = SplitToSequence<keepdims = 0>(x, one)
        }}""")
    check(model, {"x": floats(3, 2)})


def test_repeat_interleave_as_pytorch_exports_it():
    model = parse("""g (float[n,3] x, int64[n] counts) => (float[?,3] y) {
        n = Shape(counts)  ones = ConstantOfShape<value=int64[1] {1}>(n)
        rows = SplitToSequence(x, ones)  each = SplitToSequence(counts, ones)
        none = SequenceEmpty()  yes = Constant<value=bool {1}>()  trips = Squeeze(n)
        parts = Loop(trips, yes, none) <body = b (int64 i, bool go, seq(float) s) => (on, more) {
            row = SequenceAt(rows, i)  count = SequenceAt(each, i)
            three = Constant<value_ints=[3]>()  shape = Concat<axis=0>(count, three)
            copies = Expand(row, shape)  more = SequenceInsert(s, copies)  on = Identity(go) }>
        y = ConcatFromSequence<axis=0>(parts) }""")
    x, counts = floats(4, 3), np.int64([2, 1, 0, 3])
    assert_same(run(model, {"x": x, "counts": counts}), [x.repeat(counts, 0)])
