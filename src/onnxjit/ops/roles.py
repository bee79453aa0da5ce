"""Axis roles: how the axes of an operator's inputs and outputs correspond.

A node works in a *frame* of axes, and each of its tensors shows some of them. Roles are all that
the optimizer needs to make a node work in another order of its frame, or on a part of one axis.
An operator declares them as `@operator("Softmax", roles=roles.along(-1))`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from onnxjit.tensor import Tensor

type Order = tuple[int, ...]
"""The axes of a frame, outermost first."""


class Site(Protocol):
    """One node, all of whose inputs and outputs are traced tensors."""

    @property
    def inputs(self) -> Sequence[Tensor | None]: ...

    @property
    def outputs(self) -> Sequence[Tensor]: ...

    def setting(self, name: str) -> Tensor | None:
        """The attribute or the input of this name, whichever the node's opset has."""

    def text(self, name: str) -> str | None: ...

    def integers(self, name: str) -> list[int] | None:
        """A setting's elements, or None if it is left out. Raises `NotStatic` if they are data."""


@dataclass(frozen=True)
class Port:
    axes: tuple[int | None, ...]
    """For each axis of the tensor, the frame's axis; None for one that is summed over."""
    broadcasts: bool = False


@dataclass(frozen=True)
class Roles:
    rank: int
    inputs: Mapping[int, Port]
    """By position. The other inputs are settings."""
    outputs: Sequence[Port]
    busy: frozenset[int] = frozenset()
    """The axes along which a result depends on more than the elements at its own position."""
    naming: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    """The settings that name axes, with the axes that they name."""
    listing: Sequence[str] = ()
    """The settings that hold one entry for each axis, or several such lists in a row."""
    turned: Mapping[str, int] = field(default_factory=dict)
    """The settings that it takes in any other order."""
    allows: Callable[[Order], bool] | None = lambda order: True
    """In which other orders it can work. None stands for no order at all."""


type Declaration = Callable[[Site], Roles | None]


def elementwise(site: Site) -> Roles:
    """Each result depends on one element of the first input."""
    return _alike(site, [0])


def broadcasting(site: Site) -> Roles:
    """All inputs are broadcast together. Single values, such as scales, may be among them."""
    rank = site.outputs[0].rank
    ports = {
        n: _aligned(x, rank) for n, x in enumerate(site.inputs) if x is not None and x.size != 1
    }
    return replace(_alike(site, []), inputs=ports)


def along(default: int, *, data: slice = slice(1)) -> Declaration:
    """Works along `axis`, on the inputs that `data` picks."""

    def declare(site: Site) -> Roles:
        roles = _alike(site, range(len(site.inputs))[data])
        axis = _one(site, "axis", default) % roles.rank
        return replace(roles, busy=frozenset([axis]), naming={"axis": axis})

    return declare


def trailing(default: int) -> Declaration:
    """Works on `axis` and all that follow it as if they were one."""

    def declare(site: Site) -> Roles | None:
        roles = _alike(site, [0])
        axes = tuple(range(_one(site, "axis", default) % roles.rank, roles.rank))
        if any(x is not None and x.rank > len(axes) for x in site.inputs[1:]):
            return None
        if (x := site.inputs[0]) is None or x.shape != site.outputs[0].shape:  # a scale widened it
            return None
        return replace(roles, busy=frozenset(axes), allows=lambda order: order[axes[0] :] == axes)

    return declare


def reducing(site: Site) -> Roles:
    """Reduces `axes`, or else all of them."""
    rank, named = _rank(site), site.integers("axes")
    if not named:
        return _dropping(site, () if _one(site, "noop_with_empty_axes", 0) else range(rank))
    axes = [axis % rank for axis in named]
    return replace(_dropping(site, axes), naming={"axes": axes})


def searching(site: Site) -> Roles:
    """Reduces `axis`."""
    axis = _one(site, "axis", 0) % _rank(site)
    return replace(_dropping(site, [axis]), naming={"axis": axis})


def squeezing(site: Site) -> Roles | None:
    return reducing(site) if site.integers("axes") else None


def gathering(site: Site) -> Roles | None:
    """Picks positions along `axis` by a scalar or a vector."""
    return searching(site) if site.outputs[0].rank <= _rank(site) else None


def slicing(site: Site) -> Roles | None:
    starts = site.setting("starts")
    if starts is None or not isinstance(starts.size, int):
        return None
    axes = [axis % _rank(site) for axis in site.integers("axes") or range(starts.size)]
    return replace(_alike(site, [0]), busy=frozenset(axes), naming={"axes": axes})


def resizing(*lists: str) -> Declaration:
    """`lists` have an entry for each of `axes`, or else for every axis."""

    def declare(site: Site) -> Roles:
        roles = _alike(site, [0])
        if axes := [axis % roles.rank for axis in site.integers("axes") or ()]:
            return replace(roles, busy=frozenset(axes), naming={"axes": axes})
        return replace(roles, busy=frozenset(range(roles.rank)), listing=lists)

    return declare


def expanding(site: Site) -> Roles:
    roles = broadcasting(site)
    ports = {0: _aligned(_first(site), roles.rank)}
    return replace(roles, inputs=ports, busy=frozenset(range(roles.rank)), listing=["shape"])


def quantizing(site: Site) -> Roles:
    """The scale and the zero point are single values, lie along `axis`, or come in blocks."""
    roles = _alike(site, [0])
    tables = [n for n, x in enumerate(site.inputs) if n and x is not None and x.size != 1]
    if not tables:
        return roles
    axis = _one(site, "axis", 1) % roles.rank
    if _one(site, "block_size", 0):
        roles = _alike(site, [0, *tables])
    return replace(roles, busy=frozenset([axis]), naming={"axis": axis})


def multiplying(site: Site) -> Roles | None:
    """A product of matrices, which can be cut but not turned."""
    left, right = site.inputs[:2]
    if left is None or right is None or min(left.rank, right.rank) < 2:
        return None
    roles = _alike(site, [])
    *rows, _ = _aligned(left, roles.rank).axes
    *batch, _, columns = _aligned(right, roles.rank).axes
    ports = {0: Port((*rows, None), True), 1: Port((*batch, None, columns), True)}
    return replace(roles, inputs=ports, allows=None)


def _alike(site: Site, positions: Iterable[int]) -> Roles:
    """These inputs and all outputs show the whole frame."""
    whole = Port(tuple(range(site.outputs[0].rank)))
    return Roles(len(whole.axes), dict.fromkeys(positions, whole), [whole] * len(site.outputs))


def _dropping(site: Site, axes: Iterable[int]) -> Roles:
    """The output lacks these axes, unless it has the rank of the input."""
    rank, busy = _rank(site), frozenset(axes)
    keeps = site.outputs[0].rank == rank
    shown = tuple(axis for axis in range(rank) if keeps or axis not in busy)
    return Roles(rank, {0: Port(tuple(range(rank)))}, [Port(shown)], busy)


def _aligned(x: Tensor, rank: int) -> Port:
    return Port(tuple(range(rank - x.rank, rank)), broadcasts=True)


def _first(site: Site) -> Tensor:
    x = site.inputs[0]
    assert x is not None
    return x


def _rank(site: Site) -> int:
    return _first(site).rank


def _one(site: Site, name: str, default: int) -> int:
    return (site.integers(name) or [default])[0]
