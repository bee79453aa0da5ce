import numpy as np
import pytest
from native import Input

from onnxjit import tensor as T
from onnxjit.kernels.tree_plan import plan_forest
from onnxjit.tensor.trees import Forest, score_trees

LEAVES = 40


def random_forest(sizes, *, columns=5, width=1, targets=1, key=T.U32, dtype=T.F32, combine="add"):
    """Trees with so many branches, which share their leaves. Some branches have two parents."""
    rng = np.random.default_rng(sizes)
    roots, children = [], [np.arange(LEAVES).repeat(2)]
    for size in sizes:
        first = sum(map(len, children)) // 2
        below = np.arange(1, 2 * size + 1) + (rng.random(2 * size) < 0.03)
        children.append(np.where(below < size, first + below, rng.integers(LEAVES, size=2 * size)))
        roots.append(first if size else 0)
    children = np.concatenate(children).reshape(-1, 2)
    thresholds = rng.integers(1000, size=len(children)).astype(key)
    thresholds[:LEAVES] = np.iinfo(key).max
    return Forest(
        roots=np.array(roots),
        columns=rng.integers(columns, size=len(children)),
        thresholds=thresholds,
        children=children,
        values=rng.standard_normal((LEAVES, width)).astype(dtype),
        first_targets=np.arange(len(sizes)) % (targets if width == 1 else 1),
        combine=combine,
    )


def check_forest(check, forest, targets, rows):
    keys = Input(("rows", int(forest.columns.max()) + 1), forest.thresholds.dtype)
    sizes = [{"rows": count} for count in rows]
    check(lambda x: score_trees(x, forest, targets), keys, sizes=sizes)


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ([0, 1, *range(10, 60)], {"targets": 3}),
        ([300, 200, *[30] * 40], {"width": 19, "targets": 19, "combine": "max"}),
        ([100] * 30, {"key": T.U64, "dtype": T.F64, "columns": 2}),
    ],
    ids=["numbers", "vectors", "doubles"],
)
def test_few_rows_walk_and_many_sweep(check, target, sizes, settings):
    forest = random_forest(sizes, **settings)
    if target.vector_bytes > 16:
        assert 3 < plan_forest(forest, 64, target).least_swept_rows < 127
    check_forest(check, forest, settings.get("targets", 1), rows=[0, 1, 3, 127, 130, 700])


def test_large_trees_walk_several_rows_at_a_time(check):
    check_forest(check, random_forest([900, 600], width=3), 3, rows=[1, 4, 7, 2100])


def test_links_that_outgrow_32_bits(check, target):
    forest = random_forest([6000] * 3, columns=40_000)
    assert plan_forest(forest, 64, target).walk.slots.dtype == T.U64
    check_forest(check, forest, 1, rows=[5])
