"""All that an execution provider implements, and what it is given.

Grouping nodes, exclusion, copies and falling back are done for every provider alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from onnxjit.providers.settings import Settings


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


@dataclass(frozen=True)
class Subgraph:
    """Some nodes of a model, as a model of their own."""

    onnx: bytes
    """A serialized ModelProto, with its weights inside."""
    nodes: tuple[Node, ...]
    """In the order of that model's graph, in which they can run. Their names are unique."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Device(ABC):
    """Memory that the CPU cannot read, and the stream that orders the work on it.

    A device array is any object with a `shape`. It is dropped when its run ends, and should then
    free its memory. Copies and engines may just enqueue their work; only `download` must wait.
    """

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """`array` is contiguous, and the device may keep it."""

    @abstractmethod
    def download(self, array: Any) -> NDArray[Any]: ...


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
    def compile(self, subgraph: Subgraph) -> Engine:
        """If this raises, the nodes go to the next provider, with a warning.

        `InvalidArgument` is for options that do not fit the subgraph, and fails the session.
        """
