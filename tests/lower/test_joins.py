"""Pieces that are written straight into a Concat, and those that must be copied there."""

import pytest
from native import Compiled, f32, weights

from onnxjit import tensor as T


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


def test_a_piece_that_comes_twice_is_copied_twice():
    assert copies(lambda x: projected(T.concat(products(x, 5, 19, 5), 1)), f32("m", 8)) == 2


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
