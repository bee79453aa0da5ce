import numpy as np
import pytest
from native import f32, sweep, weights

from onnxjit import tensor as T
from onnxjit.plan.outline import Kind


def layer(x, width=None):
    return T.tanh(T.matmul(x, weights(x.shape[-1], width or x.shape[-1]) * 0.2))


def kinds(plan):
    return [buffer.kind for buffer in plan.outline.buffers if buffer.kind is not Kind.WEIGHT]


def test_each_value_has_a_kind_and_a_release_point(planned):
    def model(x):
        skip = layer(x)
        total = T.tanh(layer(layer(skip)) + skip)
        return layer(T.host_call(np.negative, [total], [(total.shape, T.F32)])[0])

    plan = planned(model, f32(8, 16))
    buffers = [buffer for buffer in plan.outline.buffers if buffer.kind is not Kind.WEIGHT]
    assert [(b.kind, b.first_step, b.last_step, b.offset is not None) for b in buffers] == [
        (Kind.INPUT, 0, 0, False),
        (Kind.ARENA, 0, 2, True),
        (Kind.ARENA, 1, 2, True),
        (Kind.IN_PLACE, 2, 3, True),
        (Kind.ALIAS, 3, 4, False),
        (Kind.OUTPUT, 4, 5, False),
    ]
    assert buffers[3].offset == buffers[1].offset
    assert plan.outline.arena_bytes == plan.outline.peak_bytes == 2 * 8 * 16 * 4
    plan.compiled.compare(*plan.compiled.samples())


def test_a_residual_is_overwritten_at_every_height_of_tile(planned):
    def model(x):
        skip = layer(x)
        return layer(T.tanh(layer(layer(skip)) + skip))

    plan = planned(model, f32("m", 37))
    assert Kind.IN_PLACE in kinds(plan)
    for sizes in sweep(m=[0, 1, 2, 3, 5, 7, 13, 25, 300]):
        plan.compiled.compare(*plan.compiled.samples(**sizes))


def test_a_loop_nest_overwrites_what_it_reads_for_the_last_time(planned):
    def model(x):
        totals = T.accumulate("add", x, 1)
        return T.accumulate("add", T.tanh(T.sigmoid(totals) * x), 1)

    plan = planned(model, f32("m", "n"))
    assert Kind.IN_PLACE in kinds(plan)
    for sizes in sweep(m=[1, 90], n=[1, 7, 33, 301]):
        plan.compiled.compare(*plan.compiled.samples(**sizes))


@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda y: T.tanh(layer(y) + y), id="main operand"),
        pytest.param(lambda y: T.tanh(y + T.permute(y, [1, 0])), id="transposed"),
        pytest.param(lambda y: T.softmax(y, 1), id="reduced"),
        pytest.param(lambda y: T.matmul(T.accumulate("add", T.tanh(y), 0), y), id="still alive"),
    ],
)
def test_what_is_read_again_is_not_overwritten(planned, use):
    plan = planned(lambda x: T.accumulate("add", use(T.accumulate("add", x, 0)), 0), f32(40, 40))
    assert Kind.IN_PLACE not in kinds(plan)
    plan.compiled.compare(*plan.compiled.samples())


def test_steps_are_reordered_to_lower_the_peak(planned):
    def model(x):
        wide = [layer(x, 512 + n) for n in range(6)]
        return [layer(each, 4) for each in wide]

    plan = planned(model, f32(16, 8))
    assert plan.outline.arena_bytes < 2 * 16 * 512 * 4
    plan.compiled.compare(*plan.compiled.samples())


def test_the_order_of_the_model_stays_if_no_other_is_better(planned):
    def model(x):
        left, right = layer(x, 8), layer(x, 9)
        return layer(T.matmul(T.permute(layer(left), [1, 0]), layer(right)), 500) * 2, layer(x)

    plan = planned(lambda x: [layer(y, 3) for y in model(x)], f32(16, 8))
    assert [each.step for each in plan.outline.steps] == plan.procedure.steps
