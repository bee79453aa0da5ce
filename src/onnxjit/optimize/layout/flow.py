"""A minimum cut, in the one form that the solver needs."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable


class Choice[Item: Hashable]:
    """Each item stays or moves. Some prices are due if any of a set stays, some if any moves.

    Flow runs from prices of the first kind, through items, to prices of the second. Each search
    for a path starts at one price and ends at the nearest that has room, so it stays local.
    """

    def __init__(self) -> None:
        self._supply: dict[Hashable, int] = {}
        self._demand: dict[Hashable, int] = {}
        self._edges: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        """These have no limit."""
        self._inflow: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        """What each vertex gets from others, and so can send back."""
        self._cut_off: set[Hashable] = set()
        """These can reach no demand, and no later flow changes that."""

    def charge_if_any_stays(self, items: Iterable[Item], price: int) -> None:
        self._supply[vertex := object()] = price
        self._edges[vertex] += items

    def charge_if_any_moves(self, items: Iterable[Item], price: int) -> None:
        self._demand[vertex := object()] = price
        for item in items:
            self._edges[item].append(vertex)

    def cheapest(self, items: Iterable[Item]) -> list[Item]:
        """Those that move: as few as possible, at the lowest price."""
        for start, supply in self._supply.items():
            while supply and (path := self._path_from(start)):
                supply -= self._send(path, supply)
        return [item for item in items if item in self._cut_off]

    def _path_from(self, start: Hashable) -> list[Hashable] | None:
        """From its end back to `start`."""
        came_from, queue = {start: start}, deque([start])
        while queue:
            vertex = queue.popleft()
            if self._demand.get(vertex):
                path = [vertex]
                while path[-1] is not start:
                    path.append(came_from[path[-1]])
                return path
            for other in (*self._edges[vertex], *self._inflow[vertex]):
                if other not in came_from and other not in self._cut_off:
                    came_from[other] = vertex
                    queue.append(other)
        self._cut_off.update(came_from)
        return None

    def _send(self, path: list[Hashable], most: int) -> int:
        steps = list(zip(path[1:], path, strict=False))
        limits = (self._inflow[tail].get(head, most) for tail, head in steps)
        amount = min(most, self._demand[path[0]], *limits)
        self._demand[path[0]] -= amount
        for tail, head in steps:
            if head not in self._inflow[tail]:
                self._inflow[head][tail] = self._inflow[head].get(tail, 0) + amount
            elif left := self._inflow[tail].pop(head) - amount:
                self._inflow[tail][head] = left
        return amount
