from dataclasses import replace

import pytest
from native import f32, weights
from plan_verifier import BrokenPlan, verify

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.plan import arena
from onnxjit.plan.segments import plan


def layer(x, width=16):
    return T.tanh(T.matmul(x, weights(x.shape[-1], width)))


def model(x):
    """The first two branches meet while the third is still on its way."""
    a, b, c = (layer(layer(layer(x, 17 + n))) for n in range(3))
    return layer(layer(layer(a + b)) + layer(layer(c)))


@pytest.fixture
def sound(planned):
    procedure = planned(model, f32("m", 16)).procedure
    [segment] = plan(procedure, dims.symbols_of(*procedure.parameters[0].shape), parallel=True)
    verify(procedure, [segment])
    return procedure, segment


def with_members(segment, change):
    return replace(segment, stages=[tuple(map(change, stage)) for stage in segment.stages])


def assert_caught(procedure, segment, complaint):
    with pytest.raises(BrokenPlan, match=complaint):
        verify(procedure, [segment])


def test_a_lost_step(sound):
    procedure, segment = sound
    assert_caught(procedure, replace(segment, stages=segment.stages[:-1]), "lost")


def test_steps_out_of_order(sound):
    procedure, segment = sound
    assert_caught(procedure, replace(segment, stages=segment.stages[::-1]), "precede its write")


def test_a_missing_wait(sound):
    procedure, segment = sound
    hasty = with_members(segment, lambda member: replace(member, waits_for=()))
    assert_caught(procedure, hasty, "precede its write")


def test_a_wait_for_a_later_step(sound):
    procedure, segment = sound
    stuck = with_members(segment, lambda member: replace(member, waits_for=(1,)))
    assert_caught(procedure, stuck, "never end")


def test_a_buffer_with_no_place(sound):
    procedure, segment = sound
    assert_caught(procedure, replace(segment, allocations=segment.allocations[:-1]), "no place")


def test_a_size_that_is_not_known_yet(sound):
    procedure, segment = sound
    assert_caught(procedure, replace(segment, known=frozenset()), "before it is known")


def test_buffers_on_top_of_each_other(sound):
    procedure, segment = sound
    segment.allocations[-1].below.clear()
    assert_caught(procedure, segment, "overlap")


def test_reuse_that_is_safe_only_in_one_stream(sound):
    procedure, streamed = sound
    [sequential] = plan(procedure, streamed.known)
    assert_caught(procedure, replace(streamed, allocations=sequential.allocations), "overl|overw")


def test_buffers_that_are_apart_only_at_typical_sizes(planned):
    def products(x, y):
        return T.matmul(layer(layer(x)), T.permute(layer(y), [1, 0]))

    procedure = planned(products, f32("m", 16), f32("n", 16)).procedure
    m, n = (array.shape[0] for array in procedure.parameters)
    output = [procedure.results[0].buffer]
    [segment] = plan(procedure, frozenset([m, n]), output)
    first, second, third = sorted(segment.allocations, key=lambda a: a.life.first_stage)
    first.below, third.below, second.below = [], [], [first.buffer, third.buffer]
    segment.allocations = [first, third, second]
    verify(procedure, [segment], output)
    second.below = [first.buffer]
    with pytest.raises(BrokenPlan, match="overlap"):
        verify(procedure, [segment], output)


def test_a_product_written_over_its_main_operand(planned):
    procedure = planned(lambda x: layer(layer(x)), f32(8, 16)).procedure
    [segment] = plan(procedure, frozenset())
    source, result = segment.allocations
    source.life.heirs.append(result.buffer)
    assert_caught(procedure, replace(segment, allocations=[source]), "away from the store")


def test_the_plugin_sees_the_plans_that_tests_make(planned, monkeypatch):
    monkeypatch.setattr(arena, "_alive_together", lambda each: {one: [] for one in each})
    with pytest.raises(BrokenPlan, match="overlap"):
        planned(model, f32("m", 16))
