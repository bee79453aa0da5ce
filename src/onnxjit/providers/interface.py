"""All that an execution provider implements, and what it is given.

Grouping nodes, exclusion, copies and falling back are done for every provider alike.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from onnxjit import errors
from onnxjit.dims import Symbol
from onnxjit.providers.settings import Settings
from onnxjit.runtime.devices import Device, DeviceProgram
from onnxjit.tensor import Block, Tensor

__all__ = ["Backend", "Device", "Engine", "Node", "Port", "Provider", "Subgraph"]


@dataclass(frozen=True)
class Port:
    """A tensor. It has the model's name for it, wherever that is unique."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    """None is a size that differs from run to run."""
    is_fixed: bool = False
    """Whether it is a constant or follows from sizes alone, as the result of Shape does."""


@dataclass(frozen=True)
class Node:
    name: str
    domain: str
    op_type: str
    inputs: tuple[Port | None, ...]
    outputs: tuple[Port, ...]
    attributes: Mapping[str, int | float | str] = field(default_factory=dict)
    """Those that it sets to one number or one string."""
    primitives: Sequence[Tensor] = ()
    """What onnxjit's own trace makes of it, for a `Backend`."""


@dataclass(frozen=True)
class Subgraph:
    """Some nodes of a model, as a model of their own."""

    serialize: Callable[[], bytes]
    nodes: tuple[Node, ...]
    """In the order of that model's graph, in which they can run. Their names are unique."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @cached_property
    def onnx(self) -> bytes:
        """A serialized ModelProto, with its weights inside."""
        return self.serialize()


class Engine(ABC):
    """A compiled subgraph."""

    host_inputs: Collection[int] = ()
    """The positions of inputs that it wants as NumPy arrays, although it has a device."""

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """From the subgraph's inputs to its outputs: device arrays, or NumPy's without a device.

        Any threads may call this, several at a time. It must not change its inputs, nor later
        change its outputs. An exception fails the run with `EPFail`.
        """


class Backend(ABC):
    """In place of an engine: it compiles onnxjit's own primitives for the provider's device.

    It is given the nodes as the session traces them, with all that is known of their sizes.
    """

    @abstractmethod
    def obstacle(self, tensors: Iterable[Tensor]) -> str | None:
        """Why it cannot compute these, if it cannot."""

    def takes(self, tensors: Iterable[Tensor]) -> bool:
        """Nodes that it accepted can turn out otherwise in the trace for an unusual feed."""
        if reason := self.obstacle(tensors):
            message = f"For these inputs, another provider's nodes run on the CPU: {reason}."
            warnings.warn(message, UserWarning, stacklevel=2)
        return reason is None

    @abstractmethod
    def program_for(self, block: Block, symbols: Sequence[Symbol] = ()) -> DeviceProgram:
        """`symbols` are those that are no size of a parameter."""


class Provider(ABC):
    """One is made for each session that names it.

    To keep engines on disk, make an `EngineCache` if the user's options ask for one.
    """

    option_prefix: ClassVar[str] = ""
    """With "trt_", the options `op_types_to_exclude`, `min_subgraph_size` and
    `min_operations_per_byte` may also be spelled with that prefix. The partitioner reads those."""
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    """With NHWC, the convolutions and pools that it takes are offered again in the domain
    `onnxjit.channels_last`, where their first input and their result have channels last."""
    device: Device | None = None
    """None if its engines work on the CPU's memory."""
    avoids_data_dependent_shapes: bool = False
    """Whether such operators are kept from it, unless the user sets `op_types_to_exclude`."""

    def __init__(self, settings: Settings) -> None:  # noqa: B027
        """Read all options here: the user is warned of those that are left unread.

        `InvalidArgument` fails the session. Any other exception, as for a missing device, is a
        warning, and the session goes on without this provider.
        """

    @abstractmethod
    def decline(self, subgraph: Subgraph) -> Mapping[str, str]:
        """The names of the nodes that it cannot run, each with the reason.

        The subgraph holds all candidates, connected or not, and no excluded node. If this raises,
        each half is offered in turn, until the exception is the reason for a single node.
        """

    @abstractmethod
    def compile(self, subgraph: Subgraph) -> Engine | Backend:
        """If this raises, the nodes go to the next provider, with a warning.

        `InvalidArgument` is for options that do not fit the subgraph, and fails the session.
        """

    def drop_arena(self) -> None:  # noqa: B027
        """Give back what memory the next run can allocate again."""

    def tuning_results(self) -> dict[str, Any] | None:
        """If it has tunable operations; see `tuning.results.Format`."""
        return None

    def add_tuning_results(self, stored: Any) -> None:
        raise errors.InvalidArgument("these tuning results are for a provider that takes none")
