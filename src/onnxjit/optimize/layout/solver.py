"""Solving the layout problem by expansion moves.

A move proposes one layout to all movers, and a minimum cut decides which of them take it. No move
raises the cost, and where only two layouts are in play the result is the optimum.
"""

import heapq
import itertools
from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from onnxjit.ops.roles import Order
from onnxjit.optimize.layout.flow import Choice
from onnxjit.optimize.layout.problem import (
    COPY,
    Layout,
    Mover,
    Net,
    Orders,
    Terminal,
    essence,
    total_cost,
)

_MOST_PROPOSALS = 12
_MOST_ROUNDS = 4
_FEW_MOVERS = 4
"""Up to this many, trying every subset is quick, and exact where a cut overestimates."""


def solve(nets: Sequence[Net]) -> Orders:
    """The order of each mover that had better change, in a region that movers hold together."""
    orders: dict[Mover, Order] = {}
    cost = total_cost(nets, orders)
    proposals = list(itertools.islice(_proposals(nets), _MOST_PROPOSALS)) if cost else []
    fruitless = 0
    for proposal in proposals * _MOST_ROUNDS:
        if cost == 0 or fruitless == len(proposals):
            break
        changed = orders | _best_move(orders, proposal)
        fruitless += 1
        if (new_cost := total_cost(nets, changed)) < cost:
            orders, cost, fruitless = changed, new_cost, 1
    return {mover: order for mover, order in orders.items() if order != mover.home}


def _proposals(nets: Sequence[Net]) -> Iterator[Orders]:
    """One for each layout that a fixed node needs, those of the largest tensors first."""
    earlier: list[Orders] = []
    for net in sorted(nets, key=lambda net: -net.nbytes):
        movable = [terminal for terminal in net.terminals if terminal.mover is not None]
        fixed = (terminal.layout for terminal in net.terminals if terminal.mover is None)
        for layout in dict.fromkeys(fixed) if movable and not net.is_free else ():
            wanted = essence(layout)
            if not any(all(essence(t.needs(p)) == wanted for t in movable) for p in earlier):
                earlier.append(_spread(net, layout))
                yield earlier[-1]


def _spread(start: Net, layout: Layout) -> Orders:
    """Carry a layout through the region. Large tensors go first: small ones lack some axes.

    Where a cycle disagrees with itself, as in `x + xᵀ`, the first arrival wins.
    """
    orders: dict[Mover, Order] = {}
    serials, seen = itertools.count(), {start}
    queue = [(0, next(serials), start, layout)]
    while queue:
        *_, net, layout = heapq.heappop(queue)
        for terminal in net.terminals:
            mover = terminal.mover
            if mover is None or mover in orders:
                continue
            order = _order_for(terminal, mover, layout)
            orders[mover] = order if order == mover.home or mover.allows(order) else mover.home
            for other in mover.terminals:
                if other.net not in seen and not other.net.is_free:
                    seen.add(other.net)
                    entry = (-other.net.nbytes, next(serials), other.net, other.needs(orders))
                    heapq.heappush(queue, entry)
    return orders


def _order_for(terminal: Terminal, mover: Mover, layout: Layout) -> Order:
    """An order in which the terminal needs `layout`. Axes that it does not show stay in place."""
    pairs = list(zip(terminal.layout, terminal.port.axes, strict=True))
    frame_axis = {own: axis for own, axis in pairs if own is not None}
    if len(layout) == len(pairs):
        ones = (axis for own, axis in pairs if own is None)
        placed = [next(ones) if own is None else frame_axis[own] for own in layout]
    else:
        placed = [frame_axis[own] for own in essence(layout)]
    filling = (axis for axis in placed if axis is not None)
    return tuple(next(filling) if axis in placed else axis for axis in mover.home)


def _best_move(orders: dict[Mover, Order], proposal: Orders) -> dict[Mover, Order]:
    """The part of the proposal that is worth taking."""
    offers = {m: order for m, order in proposal.items() if order != orders.get(m, m.home)}
    touched = list(dict.fromkeys(t.net for m in offers for t in m.terminals if not t.net.is_free))
    if len(offers) > _FEW_MOVERS:
        return {mover: offers[mover] for mover in _minimum_cut(touched, orders, offers)}
    sizes = range(len(offers) + 1)
    subsets = (dict(s) for size in sizes for s in itertools.combinations(offers.items(), size))
    return min(subsets, key=lambda taken: total_cost(touched, ChainMap(taken, orders)))


def _minimum_cut(nets: Sequence[Net], orders: Orders, offers: Orders) -> list[Mover]:
    """The movers that take their offers.

    A layout costs if any mover that needs it stays, or if any that is offered it moves. Each of
    these is one price. Where both apply they overestimate, but never for staying put.
    """
    choice = Choice[Mover]()
    for weight, staying, moving in _terms(nets, orders, offers):
        choice.charge_if_any_stays(staying, weight)
        choice.charge_if_any_moves(moving, weight)
    return choice.cheapest(offers)


def _terms(
    nets: Sequence[Net], orders: Orders, offers: Orders
) -> Iterator[tuple[int, list[Mover], list[Mover]]]:
    """For each layout that might go unused, its cost, and who needs it now or is offered it."""
    for net in nets:
        pairs = [
            (t.mover, t.needs(orders), t.needs(offers if t.mover in offers else orders))
            for t in net.terminals
        ]
        prices: list[tuple[int, Callable[[Layout], Hashable]]] = [
            (COPY * net.nbytes, essence),
            (net.reshape_cost, tuple),
        ]
        for weight, key in prices:
            users: defaultdict[Hashable, tuple[list[Mover], list[Mover]]] = defaultdict(
                lambda: ([], [])
            )
            certain = set()
            for mover, now, offered in pairs:
                if mover is None or key(now) == key(offered):
                    certain.add(key(now))
                else:
                    users[key(now)][0].append(mover)
                    users[key(offered)][1].append(mover)
            yield from ((weight, *users[layout]) for layout in users if layout not in certain)
