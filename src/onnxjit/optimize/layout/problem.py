"""The layout problem, apart from any graph: nodes choose orders, and tensors pay for disagreeing.

A *net* is a tensor together with all of its transposes. Its producer and its readers each need it
in some layout, and it costs its weight for every distinct layout beyond the first.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from onnxjit.ops.roles import Order, Port

type Layout = tuple[int | None, ...]
"""For each axis of a tensor, which axis of its net it is. None is an axis of size 1."""

COPY = 2**16
"""What moving one byte costs, where a Reshape that only moves axes of size 1 costs about 1."""


def essence(layout: Layout) -> tuple[int, ...]:
    """Layouts with the same essence have the same bytes."""
    return tuple(axis for axis in layout if axis is not None)


@dataclass(eq=False)
class Mover:
    """A node that can work in any order of its frame that it `allows`."""

    rank: int
    allows: Callable[[Order], bool]
    terminals: list[Terminal] = field(default_factory=list)

    @property
    def home(self) -> Order:
        return tuple(range(self.rank))

    def attach(self, terminal: Terminal, port: Port) -> None:
        terminal.mover, terminal.port = self, port
        self.terminals.append(terminal)


@dataclass(eq=False)
class Terminal:
    """Where a node meets a net."""

    net: Net
    layout: Layout
    """In the graph as it is."""
    mover: Mover | None = None
    port: Port = field(default_factory=lambda: Port(()))

    def layout_in(self, order: Order) -> Layout:
        """The layout that the mover needs to work in `order`."""
        shown = dict(zip(self.port.axes, self.layout, strict=True))
        if not self.port.broadcasts:
            return tuple(shown[axis] for axis in order if axis in shown)
        layout = tuple(map(shown.get, order))
        leading = next((n for n, axis in enumerate(layout) if axis is not None), len(layout))
        return layout[min(leading, len(layout) - len(self.layout)) :]

    def needs(self, orders: Orders) -> Layout:
        order = None if self.mover is None else orders.get(self.mover)
        return self.layout if order is None else self.layout_in(order)


@dataclass(eq=False)
class Net:
    nbytes: int
    terminals: list[Terminal] = field(default_factory=list)
    reshape_cost: int = 1

    @property
    def is_free(self) -> bool:
        """Constants are permuted ahead of time."""
        return self.nbytes == 0

    def price(self, layouts: Iterable[Layout]) -> int:
        distinct = set(layouts)
        copies = len(set(map(essence, distinct))) - 1
        return COPY * self.nbytes * copies + self.reshape_cost * (len(distinct) - 1)

    def cost(self, orders: Orders) -> int:
        return self.price(terminal.needs(orders) for terminal in self.terminals)


type Orders = Mapping[Mover, Order]
"""A mover that is left out stays as it is."""


def total_cost(nets: Iterable[Net], orders: Orders) -> int:
    return sum(net.cost(orders) for net in nets)
