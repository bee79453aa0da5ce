"""`Program`: all that is left of a model once it is compiled."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import feeds
from onnxjit.runtime.cpu import Target
from onnxjit.runtime.feeds import OutputForm
from onnxjit.runtime.image import Image
from onnxjit.runtime.variant import Feed, Variant


@dataclass(frozen=True)
class Port:
    """An array that passes between Python and native code, at frame word `word`."""

    word: int
    dtype: np.dtype[Any]
    rank: int
    is_late: bool = False
    """Marks an output whose shape depends on data, and which is therefore copied out."""


@dataclass(frozen=True)
class HostStep:
    origin: str
    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    sources: tuple[Port, ...]
    results: tuple[Port, ...]


@dataclass(frozen=True)
class Ending:
    """A function that makes one Python value, such as a list of maps, from native outputs."""

    origin: str
    function: Callable[..., Any]
    keywords: Mapping[str, Any]
    sources: slice


@dataclass(frozen=True)
class Message:
    """Why a run stopped. A part that is None stands for the next reported value."""

    parts: tuple[str | None, ...]
    error: type[errors.Error] | None
    """None for a guard."""


@dataclass(frozen=True)
class KernelStep:
    """What a profile says of one launch."""

    kernel: str
    origins: tuple[str, ...]

    @property
    def kind(self) -> str:
        """The kernel's class: its name without the hash of its code."""
        return self.kernel.rpartition("_")[0]


@dataclass(frozen=True)
class Program:
    code: Image
    """Exports "prepare", "execute", and each kernel under the number of its frame word."""
    support: Image
    """The thread pool, the allocator and the Python entry point: the same for every model."""
    data: NDArray[np.uint8]
    frame_words: int
    inputs: Mapping[str, Port]
    outputs: tuple[Port, ...]
    host_steps: tuple[HostStep, ...]
    kernel_steps: tuple[KernelStep, ...]
    messages: tuple[Message, ...]
    objects: tuple[Any, ...]
    """The constant strings; each one's handle is its position."""
    endings: tuple[int | Ending, ...] = ()
    """How each result comes from `outputs`: it is the one at a position, or is made from some."""
    flushes_denormals: bool = False
    """Whether it runs with subnormal floats as zero, unless the session says otherwise."""


@dataclass(frozen=True, eq=False)
class Purpose:
    """The CPU and the feeds that one of a model's programs is for."""

    target: Target
    variant: Variant
    forms: tuple[OutputForm, ...]
    is_fallback: bool
    """Whether it serves only the feeds on which a speculating program's guard failed."""

    def serves(self, feed: Feed, *, is_fallback: bool) -> bool:
        return self.is_fallback == is_fallback and self.variant.fits(feed)

    def arguments(self, feed: Feed) -> dict[str, NDArray[Any]]:
        return feeds.arguments(feed, self.variant)

    def outputs(self, results: Sequence[NDArray[Any]], on_gpu: Container[int] = ()) -> list[Any]:
        """`on_gpu` are the positions of those that the caller wants there."""
        return feeds.gather_outputs(results, self.forms)


Build = tuple[Purpose, Program]
