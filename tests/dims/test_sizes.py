"""Symbolic sizes must agree with integer arithmetic, whatever was simplified on the way."""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxjit import dims
from onnxjit.tensor.movement import reshape_index

a, b, c = dims.symbol("a"), dims.symbol("b", least=1), dims.symbol("c", least=-9, most=9)
i, j, lane = dims.counter("i", a), dims.counter("j", 3 * b), dims.counter("lane", 4)

# Each function on sizes, and on integers. A divisor must be positive.
FUNCTIONS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "div": (lambda x, y: x // dims.maximum(y, 1), lambda x, y: x // max(y, 1)),
    "mod": (lambda x, y: x % dims.maximum(y, 1), lambda x, y: x % max(y, 1)),
    "ceil": (lambda x, y: dims.ceildiv(x, dims.maximum(y, 1)), lambda x, y: -(-x // max(y, 1))),
    "negative": (lambda x, y: (x + y) // -6, lambda x, y: (x + y) // -6),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "at_most": (dims.at_most, lambda x, y: int(x <= y)),
    "equal": (dims.equal, lambda x, y: int(x == y)),
}

trees = st.recursive(
    st.sampled_from([a, b, c, i, j, lane, -3, -1, 0, 1, 2, 3, 4, 6, 8, 12]),
    lambda inner: st.tuples(st.sampled_from(list(FUNCTIONS)), inner, inner),
    max_leaves=10,
)


def build(tree):
    return FUNCTIONS[tree[0]][0](*map(build, tree[1:])) if isinstance(tree, tuple) else tree


def compute(tree, values):
    if isinstance(tree, tuple):
        return FUNCTIONS[tree[0]][1](*(compute(part, values) for part in tree[1:]))
    return values.get(tree, tree)


def assignments():
    """The ends of every range, where proofs go wrong, and some values between them."""
    for n, (size_a, size_b) in enumerate(itertools.product([1, 2, 7, 48], [1, 2, 5])):
        for at_i, at_j in [(0, 0), (size_a - 1, 3 * size_b - 1), (size_a // 2, size_b)]:
            yield {a: size_a, b: size_b, c: (-9, 9, 0, -1, 4)[n % 5], i: at_i, j: at_j, lane: n % 4}


@settings(max_examples=400)
@given(trees)
def test_values_bounds_and_proofs_are_sound(tree):
    size = build(tree)
    (low, high), is_proven = dims.bounds(size), dims.is_nonnegative(size)
    for values in assignments():
        want = compute(tree, values)
        assert dims.substitute(size, values) == want
        assert low <= want <= high
        assert want >= 0 or not is_proven


@given(trees, trees)
def test_a_symbol_can_be_replaced_with_an_expression(outer, inner):
    replaced = dims.substitute(build(outer), {c: dims.clamp(build(inner), -9, 9)})
    for values in assignments():
        value = min(max(compute(inner, values), -9), 9)
        assert dims.substitute(replaced, values) == compute(outer, values | {c: value})


@given(trees)
def test_a_stride_is_the_difference_between_neighbours(tree):
    stride = dims.stride_along(build(tree), j)
    for values in assignments() if stride is not None else ():
        first, second = (compute(tree, values | {j: at}) for at in (0, 1))
        assert dims.substitute(stride, values) == second - first


@st.composite
def reshapes(draw):
    factors = draw(st.lists(st.sampled_from([1, 2, 3, 4, a, b]), max_size=5))

    def grouped():
        order = draw(st.permutations(factors)) if draw(st.booleans()) else factors
        cuts = sorted(draw(st.lists(st.integers(0, len(order)), max_size=3)))
        return tuple(math.prod(order[m:n]) for m, n in itertools.pairwise([0, *cuts, len(order)]))

    return grouped(), grouped()


@given(reshapes(), st.integers(1, 4), st.integers(1, 3))
def test_a_reshape_keeps_the_row_major_position(shapes, size_a, size_b):
    index = dims.counters(shapes[0])
    moved = reshape_index(index, *shapes)
    assert dims.flatten_index(moved, shapes[1]) == dims.flatten_index(index, shapes[0])
    sizes = {a: size_a, b: size_b}
    old, new = ([dims.substitute(size, sizes) for size in shape] for shape in shapes)
    for position in range(0, math.prod(old), max(1, math.prod(old) // 7)):
        values = sizes | dict(zip(index, map(int, np.unravel_index(position, old)), strict=True))
        assert tuple(dims.substitute(n, values) for n in moved) == np.unravel_index(position, new)


@given(st.lists(st.sampled_from([1, 2, 5, 16, a, b, a + b, 3 * a]), max_size=4))
def test_flattening_and_unflattening_cancel(shape):
    index, position = dims.counters(shape), dims.counter("position", dims.product(shape))
    assert dims.unflatten_index(dims.flatten_index(index, shape), shape) == index
    if dims.product(shape) != 1:
        assert dims.flatten_index(dims.unflatten_index(position, shape), shape) == position


@pytest.mark.parametrize(
    ("size", "simplified"),
    [
        (768 * b * (a + c) // (64 * a + 64 * c), 12 * b),
        ((4 * i + lane) // 4, i),
        ((4 * i + lane) % 4, lane),
        ((4 * i + lane) // 8, i // 2),
        ((3 * b * i + j) // (3 * b), i),
        (a // 2 // 3, a // 6),
        (dims.ceildiv(dims.ceildiv(a, 2), 2), dims.ceildiv(a, 4)),
        (dims.minimum(i, a), i),
        (dims.minimum(a, 2**63 - 1), a),
        (dims.clamp(a // 2, 0, a), a // 2),
        (dims.at_most(a, dims.round_up(a, 16)), 1),
        (dims.at_most(dims.minimum(a, b), dims.maximum(a, c)), 1),
        (dims.equal(a + 1, 0), 0),
        (dims.minimum(a, b), dims.minimum(b, a)),
    ],
    ids=str,
)
def test_simplifications(size, simplified):
    assert size == simplified


def test_an_unknown_condition_cannot_steer_python():
    with pytest.raises(TypeError, match="not known until run time"):
        bool(dims.at_most(a, b))
