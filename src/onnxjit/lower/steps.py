"""What a program does, in order, before memory is planned or code is written."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from onnxjit import dims
from onnxjit.dims import Shape, Size, Symbol
from onnxjit.kernels.base import Kernel
from onnxjit.tensor import Array, DType
from onnxjit.tensor.control import HostCall, TensorType
from onnxjit.tensor.scope import Check


class Home(Enum):
    GIVEN = auto()
    """Someone else provides the memory: the caller, or the step whose result it is."""
    WEIGHT = auto()
    ARENA = auto()


@dataclass(eq=False)
class Buffer:
    home: Home
    nbytes: Size
    contents: Array | None = None


@dataclass(frozen=True)
class Immediate:
    bits: int


@dataclass(frozen=True)
class IndexMessage:
    """What to say when the kernel reports an index and its limit."""

    origin: str


Operand = Buffer | Immediate | IndexMessage


@dataclass(frozen=True)
class Dense:
    """A row-major array at the start of a buffer."""

    buffer: Buffer
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> Size:
        return TensorType(self.shape, self.dtype).nbytes


@dataclass(eq=False)
class Procedure:
    """A lowered block. Each result has a buffer of its own, but for those of a loop's body."""

    parameters: list[Dense]
    steps: list[Step]
    results: list[Dense]
    checks: tuple[Check, ...]
    batch: Symbol | None = None
    """The first size of the results, if any part of the batch can be run on its own."""


@dataclass(eq=False)
class Launch:
    kernel: Kernel
    operands: tuple[Operand, ...]
    origins: tuple[str, ...]
    stand_ins: Mapping[Symbol, Size] = field(default_factory=dict)
    """Symbols in the kernel's offsets, and their values in this step. None is negative."""
    gathered_bytes: Mapping[int, Size] = field(default_factory=dict)
    """By slot, how much is read of each table that is gathered from."""
    is_needed: Size = 1
    """0 for the sizes at which a later step does this one's work."""
    defines = ()

    @property
    def nbytes(self) -> Size:
        """About how much memory the kernel touches."""
        return sum(
            dims.minimum(operand.nbytes, self.gathered_bytes.get(slot, operand.nbytes))
            for slot, operand in enumerate(self.operands)
            if isinstance(operand, Buffer)
        )

    @property
    def buffers(self) -> Iterable[Buffer]:
        return (operand for operand in self.operands if isinstance(operand, Buffer))


@dataclass(eq=False)
class Exchange:
    """A step that is no kernel. The sizes of its results may give symbols their values."""

    origin: str
    sources: list[Dense]
    results: list[Dense]
    defines: tuple[Symbol, ...]

    @property
    def buffers(self) -> Iterable[Buffer]:
        return (source.buffer for source in self.sources)


class ReadSizes(Exchange):
    """Gives the elements of its source to the symbols."""


@dataclass(eq=False)
class CallHost(Exchange):
    call: HostCall


@dataclass(eq=False)
class Fork(Exchange):
    """See `tensor.control.Branch`."""

    if_true: Procedure
    if_false: Procedure


@dataclass(eq=False)
class Repeat(Exchange):
    """See `tensor.control.Loop`."""

    body: Procedure
    states: int


@dataclass(eq=False)
class Parts(Exchange):
    """See `tensor.control.ByRows`. Its results lie in the arena, and the body writes to them."""

    body: Procedure
    rows: Symbol

    @property
    def all_rows(self) -> Size:
        return self.sources[0].shape[0]

    @property
    def buffers(self) -> Iterable[Buffer]:
        return (array.buffer for array in (*self.sources, *self.results))


Step = Launch | Exchange


def bodies_of(step: Step) -> tuple[Procedure, ...]:
    if isinstance(step, Fork):
        return step.if_true, step.if_false
    return (step.body,) if isinstance(step, Repeat | Parts) else ()


def with_nested(step: Step) -> Iterator[Step]:
    """The step, and all the steps within it."""
    yield step
    for body in bodies_of(step):
        for inner in body.steps:
            yield from with_nested(inner)
