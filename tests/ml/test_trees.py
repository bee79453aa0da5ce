import numpy as np
import pytest
from extensions import ML, Fixed, assert_like_ort, one_node
from harness import evaluate, run
from models import peer_answers

from onnxjit import InferenceSession, errors

ORDERS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
MODES = [*ORDERS, "BRANCH_EQ", "BRANCH_NEQ"]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 1e-45]


def features(rows, width=6, dtype=np.float32, levels=8):
    """Values that often equal a split exactly."""
    rng = np.random.default_rng(rows)
    x = rng.integers(-levels, levels, (rows, width)) / 4
    return np.where(rng.random(x.shape) < 0.1, rng.choice(SPECIAL, x.shape), x).astype(dtype)


def random_trees(sizes, targets_of, *, prefix="target", modes=ORDERS, width=6, levels=8, least=-1):
    """Attributes for trees with so many branches, whose leaves have weights for `targets_of`."""
    rng = np.random.default_rng(len(sizes))
    nodes, weights = [], []
    for tree, branches in enumerate(sizes):
        leaves, count = [0], 1
        own = {}
        for _ in range(branches):
            split = int(rng.integers(-levels, levels)) / 4
            test = str(rng.choice(modes)), int(rng.integers(width)), split, int(rng.integers(2))
            own[leaves.pop(rng.integers(len(leaves)))] = (*test, count, count + 1)
            leaves += [count, count + 1]
            count += 2
        nodes += [(tree, n, *own.get(n, ("LEAF", 0, 0.0, 0, 0, 0))) for n in range(count)]
        weights += [(tree, n, t, rng.uniform(least, 1)) for n in leaves for t in targets_of(tree)]
    node_fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{field}" for field in [*node_fields.split(), "falsenodeids"]]
    names += [f"{prefix}_{field}" for field in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    return dict(zip(names, columns, strict=True))


def regressor(x, trees, **attributes):
    return one_node(ML, "TreeEnsembleRegressor", [x], **({"n_targets": 1} | trees | attributes))


def assert_like_ort_on_any_rows(model, feed):
    """Few rows and many take different paths through the kernel."""
    session, [expected] = InferenceSession(model.SerializeToString()), peer_answers(model, feed)
    for rows in (1, 5, 129, len(expected)):
        [actual] = session.run(None, {"x0": feed["x0"][:rows]})
        np.testing.assert_allclose(actual, expected[:rows], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [ORDERS[:1], MODES], ids=["one mode", "all modes"])
def test_modes_and_missing_values(dtype, modes):
    trees = random_trees([0, 1, 2, *range(3, 60, 3)], lambda _: [0], modes=modes)
    assert_like_ort_on_any_rows(*regressor(features(600, dtype=dtype), trees, base_values=[0.5]))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    "targets_of", [lambda tree: [tree % 3], lambda _: range(3)], ids=["one target", "all targets"]
)
def test_aggregates(aggregate, targets_of):
    trees = random_trees([9] * 20, targets_of)
    settings = {"n_targets": 3, "aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0]}
    assert_like_ort(*regressor(features(300), trees, **settings))


def test_a_target_without_weights_scores_zero():
    trees = random_trees([3] * 4, lambda _: [1])
    assert_like_ort(*regressor(features(9), trees, n_targets=2, aggregate_function="MAX"))


def test_large_and_small_trees_with_many_thresholds():
    trees = random_trees([700, 255, 256, *[120] * 40], lambda _: [0], width=2, levels=3000)
    assert_like_ort_on_any_rows(*regressor(features(700, 2, levels=3000), trees))


@pytest.mark.parametrize("count", [1, 3])
def test_few_deep_trees(count):
    trees = random_trees([400] * count, lambda _: range(2), levels=300)
    assert_like_ort_on_any_rows(*regressor(features(4500, levels=300), trees, n_targets=2))


def test_trees_that_are_leaves():
    assert_like_ort_on_any_rows(*regressor(features(200), random_trees([0] * 9, lambda _: [0])))


def test_the_evaluator_agrees_with_the_kernel():
    trees = random_trees([20] * 9, lambda tree: [tree % 2], modes=MODES)
    model = regressor(features(200), trees, n_targets=2, aggregate_function="MIN")
    np.testing.assert_array_equal(evaluate(*model), run(*model))


def test_few_of_many_features():
    trees = random_trees([4] * 3, lambda _: [0], width=200)
    assert_like_ort(*regressor(features(300, 210), trees))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_many_classes_of_integer_features(dtype):
    trees = random_trees([12] * 9, lambda _: range(37), prefix="class")
    x = np.random.default_rng(0).integers(-3, 3, (300, 6)).astype(dtype)
    more = {"classlabels_strings": [f"c{n}" for n in range(37)], "post_transform": "SOFTMAX"}
    assert_like_ort(*one_node(ML, "TreeEnsembleClassifier", [x], outputs=2, **trees, **more))


@pytest.mark.parametrize(
    ("scored", "least", "base", "transform"),
    [
        (0, 0, None, "NONE"),
        (0, 0, [0.1], "LOGISTIC"),
        (0, -1, None, "NONE"),
        (0, -1, [0.1], "LOGISTIC"),
        (0, -1, None, "SOFTMAX"),
        (0, -1, [0.1, 0.3], "LOGISTIC"),
        (1, -1, [0.1], "SOFTMAX"),
    ],
)
def test_two_classes_with_one_score(scored, least, base, transform):
    trees = random_trees([9], lambda _: [scored], prefix="class", least=least)
    more = {"classlabels_int64s": [5, 9], "base_values": base, "post_transform": transform}
    model = one_node(ML, "TreeEnsembleClassifier", [features(30)], outputs=2, **trees, **more)
    assert_like_ort(*model)


def stump(mode, split, **changes):
    """Scores 1 on the true side."""
    attributes = random_trees([1], lambda _: [0], modes=[mode], width=1)
    attributes |= {"nodes_values": [split, 0.0, 0.0], "target_weights": [1.0, 0.0]}
    return attributes | {"nodes_missing_value_tracks_true": [0, 0, 0]} | changes


@pytest.mark.parametrize("split", [0.0, np.inf, -np.inf, np.nan])
def test_extreme_splits(split):
    trees = random_trees([1] * 24, lambda _: [0], modes=MODES, width=1)
    x = np.array([*SPECIAL, -1e-45, 0, 1], np.float32)[:, None]
    assert_like_ort(*regressor(x, trees, nodes_values=[split] * 72))


def test_double_splits_are_exact_for_float_features():
    x = np.array([[np.float32(0.1)], [np.nextafter(np.float32(0.1), 0)]], np.float32)
    trees = stump("BRANCH_LEQ", 0, nodes_values=None, nodes_values_as_tensor=Fixed([0.1, 0, 0]))
    assert run(*regressor(x, trees, version=3))[0].tolist() == [[0], [1]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets_and_shared_nodes(dtype):
    sets = [[-2, -1.75, 0, 1, 1.5], [0.25], [-1, 0.5, 0.5]]
    attributes = {
        "tree_roots": [0, 3, 1],
        "nodes_modes": Fixed([6, 6, 0, 6], np.uint8),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": Fixed([0, 0, 0.25, 0], dtype),
        "nodes_missing_value_tracks_true": [1, 0, 1, 0],
        "nodes_truenodeids": [1, 2, 0, 3],
        "nodes_trueleafs": [0, 0, 1, 1],
        "nodes_falsenodeids": [2, 1, 2, 4],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": Fixed([v for members in sets for v in (*members, np.nan)], dtype),
        "leaf_targetids": [0, 1, 0, 1, 1],
        "leaf_weights": Fixed([1, 10, 100, 1000, 10000], dtype),
    }
    x = features(400, 4, dtype)
    [scores] = run(*one_node(ML, "TreeEnsemble", [x], version=5, n_targets=2, **attributes))
    third = np.where(x[:, 2:3] > 0.25, [100, 0], [1, 0])
    second = np.where(np.isin(x[:, 1:2], sets[1]), third, [0, 10])
    first = np.where(np.isin(x[:, :1], sets[0]) | np.isnan(x[:, :1]), second, third)
    fourth = np.where(np.isin(x[:, 3:], sets[2]), [0, 1000], [0, 10000])
    np.testing.assert_array_equal(scores, first + second + fourth)


def test_no_rows():
    assert run(*regressor(features(0), stump("BRANCH_LT", 0.0)))[0].shape == (0, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [7, 0, 0]}, "tree 0 has no node 7"),
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "no feature -1"),
        ({"nodes_featureids": [6, 0, 0]}, "need 7 features, but the input has 6"),
        ({"nodes_values": [0.0]}, "nodes_values must have 3 elements"),
        ({"nodes_modes": ["BRANCH_MAYBE", "LEAF", "LEAF"]}, "BRANCH_MAYBE"),
        ({"target_ids": [0, 1]}, "no target 1"),
        ({"base_values": [1.0, 2.0]}, "base_values must have 1"),
    ],
)
def test_broken_trees_are_refused(changes, message):
    with pytest.raises(errors.Error, match=f"TreeEnsembleRegressor.*{message}"):
        run(*regressor(features(2), stump("BRANCH_LT", 0.0, **changes)))
