"""What the trace of a model tells of each node: its work, and whether data decides its sizes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnxjit import dims
from onnxjit.graph.order import Scheduler, subgraphs_of
from onnxjit.optimize.editor import Editor
from onnxjit.tensor import Tensor
from onnxjit.tensor.contraction import Contraction
from onnxjit.tensor.control import ByRows, Loop
from onnxjit.tensor.core import Sizes
from onnxjit.tensor.pointwise import Pointwise
from onnxjit.tensor.reduction import Reduce
from onnxjit.tensor.traversal import walk_block

_TYPICAL_TRIPS = 32


class Survey:
    def __init__(self, editor: Editor) -> None:
        self._facts = editor.facts
        schedule = Scheduler()
        self.operations: dict[ir.Node, int] = {}
        """Arithmetic, at typical sizes. Moving data is none, since the CPU mostly need not."""
        self.data_dependent: set[ir.Node] = set()
        """Those with a result whose size follows from no sizes before it."""
        symbols: set[dims.Symbol] = set()
        self._counted: set[Tensor] = set()
        self._results = set(self._tensors(v for node in editor.nodes() for v in node.outputs))
        self._definers = self._facts.definers()
        self._defined_by: defaultdict[str, list[dims.Symbol]] = defaultdict(list)
        for symbol, definer in self._definers.items():
            self._defined_by[definer.origin].append(symbol)
        for node in editor.nodes():
            symbols.update(_symbols(self._tensors(schedule.reads(node))))
            results = self._tensors(node.outputs)
            if new := set(_symbols(results)) - symbols:
                self.data_dependent.add(node)
                symbols |= new
            self.operations[node] = sum(map(_operations, self._uncounted(results)))
            for body in subgraphs_of(node):
                self.operations[node] += sum(self.operations.get(inner, 0) for inner in body)

    def is_free(self, node: ir.Node) -> bool:
        """Whether it leaves no code behind on the CPU."""
        results = map(self._facts.tensor, node.outputs)
        return all(x is not None and is_fixed(x) for x in results)

    def primitives(self, node: ir.Node) -> list[Tensor]:
        """The tensors that it computes, and those that read its sizes from data."""
        inputs = self._tensors(Scheduler().reads(node))
        own = dict.fromkeys(x for x in self._tensors(node.outputs) if x not in inputs)
        pending = list(own)
        while pending:
            sources = (x for x in pending.pop().sources if x not in self._results and x not in own)
            pending += (new := [x for x in sources if x not in inputs])
            own |= dict.fromkeys(new)
        used, given = (
            dims.symbols_of(*(size for x in tensors for size in (*x.shape, *x.op.sizes())))
            for tensors in (own, inputs)
        )
        read = used if any(map(self._facts.is_measured, inputs)) else used - given
        origins = {x.origin for x in own}  # A size may be read for nothing but a check.
        symbols = self._definers.keys() & read
        symbols.update(symbol for origin in origins for symbol in self._defined_by[origin])
        return [*own, *(self._definers[s] for s in sorted(symbols, key=lambda s: s.serial))]

    def nbytes(self, values: Iterable[ir.Value]) -> int:
        tensors = self._tensors(values)
        return sum(dims.typical(x.size) * x.dtype.itemsize for x in tensors if not is_fixed(x))

    def _tensors(self, values: Iterable[ir.Value]) -> list[Tensor]:
        return [x for x in map(self._facts.tensor, values) if x is not None]

    def _uncounted(self, results: list[Tensor]) -> Iterator[Tensor]:
        pending = list(results)
        while pending:
            if (tensor := pending.pop()) not in self._counted:
                self._counted.add(tensor)
                pending += tensor.sources
                yield tensor


def is_fixed(tensor: Tensor) -> bool:
    """See `Port.is_fixed`."""
    return tensor.is_fixed or isinstance(tensor.op, Sizes)


def _symbols(tensors: Iterable[Tensor]) -> Iterator[dims.Symbol]:
    return (symbol for x in tensors for size in x.shape for symbol in dims.symbols_of(size))


def _operations(tensor: Tensor) -> int:
    size = dims.typical(tensor.size)
    match tensor.op:
        case Contraction():
            return 2 * size * dims.typical(tensor.op.terms(tensor.sources[1].shape))
        case Reduce():
            return dims.typical(tensor.sources[0].size)
        case Loop(body=body):
            return _TYPICAL_TRIPS * sum(map(_operations, walk_block(body)))
        case ByRows(body=body):
            return sum(map(_operations, walk_block(body)))
        case Pointwise():
            return size
    return 0
