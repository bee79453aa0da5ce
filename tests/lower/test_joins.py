"""Pieces that are written straight into a Concat, and those that must be copied there."""

import pytest
from native import Compiled, f32, weights

from onnxjit import tensor as T
from onnxjit.lower.rules.joins import choose_within_pairs


def products(x, *widths):
    return [T.maximum(T.matmul(x, weights(8, width)), 0) for width in widths]


def projected(joined):
    return T.matmul(joined, weights(joined.shape[-1], 4))


def copies(function, *inputs):
    code = Compiled(function, *inputs)
    for rows in (0, 1, 13):
        code.compare(*code.samples(m=rows, n=3))
    return code.kernels.count("Nest")


@pytest.mark.parametrize("widths", [(5, 19), (5, 6, 7, 8, 33)])
def test_products_write_into_their_places(widths):
    assert copies(lambda x: projected(T.concat(products(x, *widths), 1)), f32("m", 8)) == 0


def test_a_piece_can_be_read_from_its_place():
    def function(x):
        first, second = products(x, 5, 19)
        return projected(T.concat([first, second], 1)), projected(second)

    assert copies(function, f32("m", 8)) == 0


def test_an_input_is_copied():
    assert copies(lambda x: projected(T.concat([*products(x, 5), x], 1)), f32("m", 8)) == 1


def test_a_piece_that_is_an_output_is_copied():
    def function(x):
        pieces = products(x, 5, 19)
        return projected(T.concat(pieces, 1)), pieces[0]

    assert copies(function, f32("m", 8)) == 1


def test_a_piece_that_comes_twice_is_copied_once():
    assert copies(lambda x: projected(T.concat(products(x, 5, 19, 5), 1)), f32("m", 8)) == 1


def test_a_piece_lies_in_only_one_of_two_joins():
    def function(x):
        a, b, c = products(x, 5, 6, 7)
        return projected(T.concat([a, b], 1)), projected(T.concat([c, a], 1))

    assert copies(function, f32("m", 8)) == 1


def test_a_piece_that_does_not_tell_the_whole_size_is_copied():
    def function(x, y):
        return projected(T.concat([*products(x, 9), *products(y, 9)], 0))

    assert copies(function, f32("m", 8), f32("n", 8)) == 2


def test_many_pieces_share_a_kernel():
    def function(*pieces):
        return T.concat([T.tanh(piece) for piece in pieces], 1)

    code = Compiled(function, *[f32("m", 5)] * 20)
    code.compare(*code.samples(m=3))
    assert len({step.kernel for step in code.program.kernel_steps}) == 1


def test_a_reduction_writes_through_its_views():
    def function(x):
        pooled = T.reduce("max", T.reshape(x, (x.shape[0], 4, 2)), [2], keepdims=False)
        return projected(T.concat([pooled, *products(x, 5)], 1))

    assert copies(function, f32("m", 8)) == 1


def test_a_piece_that_must_have_rows_is_not_spread_out():
    def function(x):
        piece = T.softmax(x, 1)
        joined = T.concat([T.unsqueeze(piece, 2), T.reshape(T.concat([x, x], 1), (*x.shape, 2))], 2)
        return projected(piece), T.matmul(joined, weights(3, 4))

    assert copies(function, f32("m", 8)) == 3


def test_slices_that_follow_each_other_are_one_piece():
    def function(x):
        [whole] = products(x, 16)
        first, second = T.narrow(whole, 1, 0, 8), T.narrow(whole, 1, 8, 8)
        return projected(T.concat([first, second, *products(second, 7)], 1))

    assert copies(function, f32("m", 8)) == 0


@pytest.mark.parametrize("starts", [(8, 0), (0, 7), (0, 0)])
def test_other_slices_are_copied(starts):
    def function(x):
        [whole] = products(x, 16)
        return projected(T.concat([T.narrow(whole, 1, start, 8) for start in starts], 1))

    assert copies(function, f32("m", 8)) > 0


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_joins_of_a_dense_block_share_their_memory(is_nested):
    def function(x):
        pieces = products(x, 9)
        for _ in range(20):
            joined = T.concat(pieces, 1)
            pieces = [*([joined] if is_nested else pieces), T.tanh(projected(joined))]
        return projected(T.concat(pieces, 1))

    assert copies(function, f32("m", 8)) == 0


def test_a_very_long_chain_of_joins_starts_afresh():
    def function(x):
        [joined] = products(x, 9)
        for _ in range(70):
            newest = T.narrow(joined, 1, joined.shape[1] - 8, 8)
            joined = T.concat([joined, T.tanh(projected(newest))], 1)
        return projected(joined)

    assert copies(function, f32("m", 8)) > 0


def test_a_join_that_is_an_output_keeps_its_own_memory():
    def function(x):
        inner = T.concat(products(x, 5, 6), 1)
        return inner, projected(T.concat([inner, *products(x, 7)], 1))

    assert copies(function, f32("m", 8)) == 1


@pytest.mark.parametrize(("width", "dtype"), [(1, T.F32), (2, T.F32), (1, T.I32)])
def test_only_pairs_of_single_floats_become_a_choice(width, dtype):
    def turn(x):
        pairs = T.reshape(T.cast(x, dtype), (x.shape[0], 12 // width, 2 * width))
        return T.concat([-T.narrow(pairs, 2, width, width), T.narrow(pairs, 2, 0, width)], 2)

    code = Compiled(turn, f32("m", 24))
    code.compare(*code.samples(m=13))
    [join] = code.block.results
    with T.tracing():
        is_choice = choose_within_pairs(join, join.sources) is not None
    assert is_choice == ((width, dtype) == (1, T.F32))
