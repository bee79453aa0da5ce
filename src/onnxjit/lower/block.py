"""Lowering a block, tensor by tensor."""

from collections.abc import Callable, Sequence
from functools import partial

from onnxjit.fuse.attention import AttentionGroups, find_attention
from onnxjit.fuse.graph import Demand, Graph, is_expression, typical_size
from onnxjit.fuse.groups import Group, find_groups
from onnxjit.jit import Target
from onnxjit.kernels import expr as E
from onnxjit.kernels.dense import DENSE_KERNELS
from onnxjit.lower import steps as S
from onnxjit.lower import tunable
from onnxjit.lower.attention import lower_attention
from onnxjit.lower.convolutions import lower_convolution, takes_depthwise_kernel
from onnxjit.lower.placement import Weights, in_order, machine_dtype, new_buffer, weight_buffer
from onnxjit.lower.products import lower_matmul
from onnxjit.lower.storage import Storage
from onnxjit.tensor import Block, Tensor
from onnxjit.tensor.contraction import Contraction, Conv
from onnxjit.tensor.control import Branch, ByRows, Compound, HostCall, Loop, Result, TensorType
from onnxjit.tensor.core import Parameter
from onnxjit.tensor.measure import Measure
from onnxjit.tensor.movement import Concat, Pad
from onnxjit.tensor.pointwise import Pointwise
from onnxjit.tensor.scope import Check
from onnxjit.tensor.traversal import require_computable
from onnxjit.tuning import Tuner
from onnxjit.tuning.cpu import Choice

_CHEAP = 3
"""Recomputing this many operations costs less than a trip through memory."""
_CHEAP_IF_READ_ONCE = 8
_CHEAP_SCALAR = 64
_WIDELY_BROADCAST = 64


def lower_block(block: Block, weights: Weights, target: Target, tuner: Tuner) -> S.Procedure:
    return Lowering(block, weights, target, tuner, block.checks).procedure()


class Lowering:
    """For the CPU. Another device has its own `_fuse` and `_contraction`."""

    def __init__(
        self, block: Block, weights: Weights, target: Target, tuner: Tuner, checks: Sequence[Check]
    ) -> None:
        self.block, self.target = block, target
        self.graph = Graph(block)
        self.groups, self.attention = self._fuse()
        self.storage = Storage(self.graph, self.groups, weights, tuner, checks)
        self.compounds: dict[Tensor, list[S.Buffer]] = {}

    def procedure(self, *, results_may_share: bool = False) -> S.Procedure:
        """Results that will only be copied need no buffers of their own."""
        storage = self.storage
        for result in self.block.results:
            if result.is_fixed:  # Computing its parts first could take long, and be in vain.
                require_computable(result)
        for parameter in self.block.parameters:
            storage.placements[parameter] = in_order(
                new_buffer(parameter, S.Home.GIVEN), parameter.shape
            )
        parameters = list(map(storage.dense, self.block.parameters))
        absorbed = {g for parts in self.attention.values() for g in (parts.scores, parts.weights)}
        for tensor in self.graph.order:
            if tensor in self.groups:
                if self.groups[tensor] not in absorbed:
                    self._group(self.groups[tensor])
            elif not is_expression(tensor) and not isinstance(tensor.op, Contraction | Parameter):
                self._opaque(tensor)
        results = self._results(results_may_share)
        return S.Procedure(parameters, storage.steps, results, self.block.checks)

    def _fuse(self) -> tuple[dict[Tensor, Group], dict[Group, AttentionGroups]]:
        groups = find_groups(self.graph)
        return groups, find_attention(self.graph, groups)

    def _group(self, group: Group) -> None:
        storage, root = self.storage, group.root
        if group.path:
            storage.steps.append(self._contraction(group))
        elif root in self.graph.results or not self._is_left_to_readers(group):
            storage.stored(root, self.graph.demands.get(root, Demand.ANY))

    def _contraction(self, group: Group) -> S.Launch:
        op, operands, target = group.path[0].op, group.path[0].sources[:2], self.target
        lower: Callable[[Storage, Choice], S.Launch | None]
        if parts := self.attention.get(group):
            operation = tunable.ATTENTION
            lower = partial(lower_attention, group=group, parts=parts, target=target)
            operands = (*parts.scores.path[0].sources, operands[1])
        elif isinstance(op, Conv):
            is_depthwise = takes_depthwise_kernel(op, operands[0], operands[1], target)
            operation = tunable.DEPTHWISE if is_depthwise else tunable.CONVOLUTION
            lower = partial(lower_convolution, group=group, target=target)
        else:
            operation, lower = tunable.GEMM, partial(lower_matmul, group=group, target=target)
        ending = [tensor.op.name for tensor in group.path if isinstance(tensor.op, Pointwise)]
        site = tunable.Site(
            self.storage, lower, operands, ending, op if isinstance(op, Conv) else None
        )
        return self.storage.tuner(operation, site)

    def _is_left_to_readers(self, group: Group) -> bool:
        """Whether the group is so cheap that each reader should compute it again."""
        root = group.root
        if group.has_folds or isinstance(root.op, Concat):
            return False
        value = self.storage.element(root)[2]
        parts = E.walk(value)
        if self.graph.demands.get(root) is Demand.DENSE or len(parts) > 2 * _CHEAP_SCALAR:
            return False
        if typical_size(root) == 1:
            return E.cost(value) <= _CHEAP_SCALAR
        readers = self.graph.readers[root]
        if isinstance(root.op, Pad) and root not in self.graph.demands:  # windows test their edges
            return (
                E.cost(value) <= _CHEAP and sum(isinstance(p, E.Choose | E.Let) for p in parts) <= 1
            )
        if any(isinstance(part, E.Let | E.Choose | E.Checked) for part in parts):
            return False
        if max(map(typical_size, readers), default=0) >= _WIDELY_BROADCAST * typical_size(root):
            return E.cost(value) <= (root.rank <= 1)
        if root in self.graph.demands and len(readers) == 1:
            return E.cost(value) <= _CHEAP_IF_READ_ONCE
        full_loads = [load for load in E.loads(value) if load.symbols >= value.symbols]
        return E.cost(value) <= _CHEAP and len(full_loads) <= 1

    def _opaque(self, tensor: Tensor) -> None:
        storage, op = self.storage, tensor.op
        if isinstance(op, Result):
            buffer = self.compounds[tensor.sources[0]][op.position]
            storage.placements[tensor] = in_order(buffer, tensor.shape)
            return
        sources = list(map(storage.dense, tensor.sources))
        if isinstance(op, Measure):
            storage.steps.append(S.ReadSizes(tensor.origin, sources, [], op.defines))
        elif not isinstance(op, Compound):
            [buffer] = self._launch(tensor, sources, [TensorType(tensor.shape, tensor.dtype)])
            storage.placements[tensor] = in_order(buffer, tensor.shape)
        elif type(op) in DENSE_KERNELS:
            self.compounds[tensor] = self._launch(tensor, sources, op.types)
        else:
            storage.steps.append(exchange := self._exchange(op, tensor.origin, sources))
            self.compounds[tensor] = [result.buffer for result in exchange.results]

    def _launch(
        self, tensor: Tensor, sources: Sequence[S.Dense], results: Sequence[TensorType]
    ) -> list[S.Buffer]:
        """Run a dense kernel, and return the buffers of its results."""
        read, written = (
            tuple(TensorType(x.shape, machine_dtype(x.dtype)) for x in arrays)
            for arrays in (sources, results)
        )
        kernel = DENSE_KERNELS[type(tensor.op)](tensor.op, read, written, self.target)
        buffers = [S.Buffer(S.Home.ARENA, result.nbytes) for result in results]
        operands = (*(s.buffer for s in sources), *buffers, *map(weight_buffer, kernel.tables()))
        self.storage.steps.append(S.Launch(kernel, operands, (tensor.origin,)))
        return buffers

    def _exchange(self, op: Compound, origin: str, sources: list[S.Dense]) -> S.Exchange:
        home = S.Home.ARENA if isinstance(op, ByRows) else S.Home.GIVEN
        results = [S.Dense(S.Buffer(home, each.nbytes), *each) for each in op.types]
        common = origin, sources, results, op.defines
        storage = self.storage

        def lower(block: Block) -> S.Procedure:
            checks = *storage.checks, *block.checks
            inner = Lowering(block, storage.weights, self.target, storage.tuner, checks)
            return inner.procedure(results_may_share=isinstance(op, Loop))

        if isinstance(op, Branch):
            return S.Fork(*common, lower(op.if_true), lower(op.if_false))
        if isinstance(op, Loop):
            return S.Repeat(*common, lower(op.body), op.states)
        if isinstance(op, ByRows):
            return S.Parts(*common, lower(op.body), op.rows)
        assert isinstance(op, HostCall)
        return S.CallHost(*common, op)

    def _results(self, may_share: bool) -> list[S.Dense]:
        results: list[S.Dense] = []
        taken: set[S.Buffer] = set()
        for tensor in self.block.results:
            result = self.storage.dense(tensor)
            buffer = result.buffer
            is_own = buffer.home is S.Home.ARENA and buffer not in taken
            # A loop writes its next states over the buffers that its body is given.
            is_fit = buffer.home is not S.Home.GIVEN if may_share else is_own
            if not is_fit or buffer.nbytes != result.nbytes:
                buffer = self.storage.compute(tensor, Demand.DENSE).buffer
            taken.add(buffer)
            results.append(S.Dense(buffer, tensor.shape, tensor.dtype))
        return results
