from graphlib import CycleError, TopologicalSorter

from hypothesis import given, settings
from hypothesis import strategies as st

from onnxjit.providers.groups import largest_groups


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 16))
    sources = {
        n: draw(st.sets(st.integers(0, n - 1), max_size=3)) if n else () for n in range(count)
    }
    return sources, {n for n in sources if draw(st.integers(0, 3))}


def is_acyclic(sources, groups):
    leaders = {n: n for n in sources} | {n: group[0] for group in groups for n in group}
    contracted = TopologicalSorter()
    for node, read in sources.items():
        contracted.add(leaders[node], *{leaders[s] for s in read} - {leaders[node]})
    try:
        contracted.prepare()
    except CycleError:
        return False
    return True


@settings(max_examples=400)
@given(graphs())
def test_groups_are_acyclic_and_no_neighbours_could_be_joined(case):
    sources, supported = case
    groups = largest_groups(sources, supported)
    assert sorted(n for group in groups for n in group) == sorted(supported)
    assert all(group == sorted(group) for group in groups)
    assert is_acyclic(sources, groups)
    for first in groups:
        for second in groups:
            if first is not second and any(s in first for n in second for s in sources[n]):
                others = [group for group in groups if group not in (first, second)]
                assert not is_acyclic(sources, [*others, first + second])


def test_a_long_chain_is_one_group():
    sources = {n: [n - 1] if n else [] for n in range(20_000)}
    assert largest_groups(sources, set(sources)) == [list(sources)]
