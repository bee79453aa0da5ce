"""Attention that copies its key/value cache while it decodes."""

import pytest
from native import f32, sweep

from onnxjit import tensor as T
from onnxjit.lower import caches

SIZES = [*sweep(b=[1, 2], past=[0, 1, 7, 70], new=[1, 3]), {"b": 1, "past": 5, "new": 0}]


@pytest.fixture
def taken_over(monkeypatch):
    """For each attention that is lowered, whether it copies its keys and its values."""
    found, take_over_copy = [], caches._take_over_copy

    def spy(*arguments):
        past = take_over_copy(*arguments)
        found.append(past is not None)
        return past

    monkeypatch.setattr(caches, "_take_over_copy", spy)
    return found


def attend(queries, keys, values):
    sharers = queries.shape[1] // keys.shape[1]
    keys, values = (
        T.remap(
            x,
            (x.shape[0], queries.shape[1], *x.shape[2:]),
            lambda i: (i[0], i[1] // sharers, *i[2:]),
        )
        for x in (keys, values)
    )
    scores = T.exp(T.matmul(queries, T.permute(keys * 0.25, [0, 1, 3, 2])))
    return T.matmul(scores / T.reduce("add", scores, [-1]), values)


def layer(queries, past_keys, past_values, new_keys, new_values):
    keys, values = T.concat([past_keys, -new_keys], 2), T.concat([past_values, new_values], 2)
    return attend(queries, keys, values), keys, values


def inputs(heads=2, sharers=3, depth=24):
    cache = (f32("b", heads, length, depth) for length in ("past", "past", "new", "new"))
    return f32("b", heads * sharers, "new", depth), *cache


@pytest.mark.parametrize(("heads", "sharers", "depth"), [(2, 3, 64), (3, 1, 21), (1, 4, 136)])
def test_the_cache_comes_out_whole(check, taken_over, heads, sharers, depth):
    check(layer, *inputs(heads, sharers, depth), sizes=SIZES)
    assert taken_over == [True, True]


def test_a_later_reader_sees_the_copy(check, taken_over):
    def layers(*arrays):
        mixed, keys, values = layer(*arrays)
        return attend(mixed, keys, values), keys, values

    check(layers, *inputs(), sizes=SIZES)
    assert taken_over == [True, True, False, False]


def test_an_earlier_reader_keeps_the_copy(check, taken_over):
    def layers(queries, *cache):
        _, keys, values = layer(queries, *cache)
        return attend(queries + T.reduce("add", keys, [1, 2]), keys, values), keys, values

    check(layers, *inputs(), sizes=SIZES)
    assert taken_over == [False, True]


def test_keys_that_are_also_the_values_keep_the_copy(check, taken_over):
    def layers(*arrays):
        _, keys, _ = layer(*arrays)
        return attend(arrays[0], keys, keys), keys

    check(layers, *inputs(), sizes=SIZES)
    assert not any(taken_over)


def test_a_part_of_the_heads_keeps_the_copy(check, taken_over):
    def layers(queries, *cache):
        _, keys, values = layer(queries, *cache)
        first = (T.remap(x, (x.shape[0], 1, *x.shape[2:]), lambda i: i) for x in (keys, values))
        return attend(queries, *first), keys, values

    check(layers, *inputs(), sizes=SIZES)
    assert taken_over == [False, False]
