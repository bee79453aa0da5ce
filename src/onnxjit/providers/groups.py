"""Gathering the nodes that a provider supports into groups, each of which can run as one step."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping


def largest_groups[N: Hashable](
    sources: Mapping[N, Collection[N]], supported: Collection[N]
) -> list[list[N]]:
    """Connected groups, of which no two neighbours could be joined without making a cycle.

    `sources` has what each node reads, in an order in which they can run. So has each group.
    """
    leaders = {node: node for node in sources}
    reads = {node: dict.fromkeys(read) for node, read in sources.items()}

    def leader(node: N) -> N:
        while leaders[node] != node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    def read_by(group: N) -> Iterable[N]:
        reads[group] = dict.fromkeys(s for s in map(leader, reads[group]) if s != group)
        return reads[group]

    def has_detour(source: N, reader: N) -> bool:
        seen = set(read_by(reader)) - {source}
        pending = list(seen)
        while pending and source not in seen:
            found = set(read_by(pending.pop())) - seen
            seen |= found
            pending += found
        return source in seen

    def join(source: N, reader: N) -> None:
        leaders[reader] = source
        reads[source] |= reads.pop(reader)

    # A path that leaves the supported nodes comes back at a later stage, so a stage has no detour.
    stages: dict[N, int] = {}
    for node, read in sources.items():
        steps = (stages[s] + (s in supported and node not in supported) for s in read)
        stages[node] = max(steps, default=0)
    edges = [(s, n) for n in sources if n in supported for s in sources[n] if s in supported]
    for source, reader in edges:
        if stages[source] == stages[reader] and leader(source) != leader(reader):
            join(leader(source), leader(reader))
    while True:
        count = len(reads)
        for source, reader in dict.fromkeys((leader(s), leader(r)) for s, r in edges):
            source, reader = leader(source), leader(reader)
            if source != reader and not has_detour(source, reader):
                join(source, reader)
        if len(reads) == count:
            break
    groups = defaultdict(list)
    for node in sources:
        if node in supported:
            groups[leader(node)].append(node)
    return list(groups.values())
