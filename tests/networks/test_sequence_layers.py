import numpy as np
import pytest
from extensions import Fixed, assert_like_ort, normal, one_node
from harness import run

from onnxjit import errors
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized
from onnxjit.tensor.control import ByRows
from onnxjit.tensor.traversal import walk_block

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, DEPTH, WIDTH = 3, 4, 5


def recurrent(op, *, steps=6, batch=BATCH, lengths=None, wrap=Fixed, dynamic=2, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, states = GATES[op] * WIDTH, 2 if op == "LSTM" else 1
    shapes = (rows, DEPTH), (rows, WIDTH), (2 * rows,)
    inputs = [
        normal(steps, batch, DEPTH),
        *(wrap(normal(directions, *shape) / 2) for shape in shapes),
        None if lengths is None else np.int32(lengths),
        *(normal(directions, batch, WIDTH, seed=seed) for seed in range(states)),
        *([wrap(normal(directions, 3 * WIDTH))] if op == "LSTM" else []),
    ]
    attributes |= {"outputs": 1 + states, "hidden_size": WIDTH}
    return one_node("", op, inputs, version=14, dynamic=dynamic, **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("lengths", [None, [6, 0, 3]])
def test_both_directions(op, lengths):
    assert_like_ort(*recurrent(op, lengths=lengths, direction="bidirectional"))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("dynamic", "direction"), [(0, "reverse"), (2, "bidirectional")])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_a_large_batch(op, dynamic, direction, has_lengths):
    lengths = np.arange(701) % 7 if has_lengths else None
    assert_like_ort(
        *recurrent(op, batch=701, dynamic=dynamic, lengths=lengths, direction=direction)
    )


@pytest.mark.parametrize(
    ("settings", "has_parts"),
    [({}, True), ({"batch": 1}, False), ({"steps": 1}, False), ({"wrap": np.asarray}, False)],
)
def test_only_a_batch_of_sequences_with_fixed_weights_runs_in_parts(settings, has_parts):
    model, _ = recurrent("GRU", dynamic=0, **settings)
    with specialized(load(model.SerializeToString()), None, speculate=True) as traced:
        assert any(isinstance(x.op, ByRows) for x in walk_block(traced.block)) == has_parts


@pytest.mark.parametrize("op", GATES)
def test_weights_as_inputs(op):
    assert_like_ort(*recurrent(op, wrap=np.asarray, direction="reverse", clip=0.8))


@pytest.mark.parametrize("op", GATES)
def test_one_step(op):
    assert_like_ort(*recurrent(op, steps=1, dynamic=0))


def test_options_of_the_gates():
    assert_like_ort(*recurrent("GRU", linear_before_reset=1))
    assert_like_ort(*recurrent("LSTM", input_forget=1))


def test_activations_take_their_parameters_in_turn():
    names = ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"]
    parameters = {"activation_alpha": [0.3, 0.1, 0.9, 0.7], "activation_beta": [0.4, 1.2]}
    assert_like_ort(*recurrent("LSTM", direction="bidirectional", activations=names, **parameters))


def test_no_steps_keep_the_initial_state():
    model, feed = recurrent("GRU", steps=0)
    y, last = run(model, feed)
    assert y.shape == (0, 1, BATCH, WIDTH)
    np.testing.assert_array_equal(last, feed["x5"])


@pytest.mark.parametrize("length", [-1, 7])
def test_sequence_lens_are_checked(length):
    with pytest.raises(errors.InvalidArgument, match="sequence_lens must lie between 0 and 6"):
        run(*recurrent("RNN", lengths=[1, length, 1]))


@pytest.mark.parametrize("mask", [None, normal(2, 1, 3, 7) > -0.5, normal(3, 7)])
def test_grouped_causal_attention_with_a_past(mask):
    q, k, v = normal(2, 3, 32), normal(2, 3, 16), normal(2, 3, 12)
    inputs = [q, k, v, mask, normal(2, 2, 4, 8), normal(2, 2, 4, 6)]
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
    assert_like_ort(*one_node("", "Attention", inputs, version=23, dynamic=3, outputs=3, **heads))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_partial_rotary_embedding(interleaved):
    caches = Fixed(normal(9, 2)), Fixed(normal(9, 2, seed=1))
    inputs = [normal(2, 3, 12), *caches, np.int64([[0, 1, 2], [8, 3, 3]])]
    attributes = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    assert_like_ort(*one_node("", "RotaryEmbedding", inputs, version=23, dynamic=2, **attributes))
