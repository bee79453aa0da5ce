"""The kernels that can be tuned, as operations whose candidates lower one group in several ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from onnxjit import dims
from onnxjit.lower.steps import Launch
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Conv
from onnxjit.tuning import Tunable
from onnxjit.tuning.cpu import CHOICES, Choice

if TYPE_CHECKING:
    from onnxjit.lower.storage import Storage


COSTLY = frozenset({"decay", "erf", "erfp1", "exp", "log", "sigmoid", "tanh"})
"""The functions that a signature names."""


@dataclass(frozen=True)
class Site:
    """A place in a model that needs a kernel."""

    storage: Storage
    lower: Callable[[Storage, Choice], Launch | None]
    """If it declines the choice, it leaves the storage as it was."""
    operands: tuple[Tensor, ...]
    ending: Sequence[str]
    """The names of the pointwise functions in the kernel."""
    window: Conv | None = None

    @property
    def signature(self) -> str:
        """As "float32[~128,384] float32[384,1536] erf", with typical sizes after a ~."""
        words = [f"{x.dtype}[{','.join(map(_spell, x.shape))}]" for x in self.operands]
        if self.window:
            words += (
                f"strides{list(self.window.strides)}",
                f"dilations{list(self.window.dilations)}",
            )
        return " ".join([*words, *sorted(COSTLY.intersection(self.ending))])


def _spell(size: dims.Size) -> str:
    return f"{'~' * (not isinstance(size, int))}{dims.typical(size)}"


def _lower(choice: Choice, site: Site) -> Launch | None:
    return site.lower(site.storage, choice)


def _lower_by_default(site: Site) -> Launch:
    launch = _lower(Choice(), site)
    assert launch is not None
    return launch


def _operation(name: str) -> Tunable[Site, Launch]:
    candidates = {label: partial(_lower, choice) for label, choice in CHOICES[name].items()}
    return Tunable(name, lambda site: site.signature, _lower_by_default, candidates)


GEMM, CONVOLUTION, DEPTHWISE, ATTENTION, POINTWISE = map(_operation, CHOICES)
