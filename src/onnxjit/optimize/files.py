"""From a model as users have it to an optimized one, in memory or on disk."""

import copy
import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxjit import errors
from onnxjit.graph.load import first_cause, from_proto, read_proto
from onnxjit.optimize.pipeline import optimize_portably
from onnxjit.optimize.rules import Report

LARGEST_EMBEDDED = 2**31 - 2**26
"""The bytes of weights that fit in one protobuf, with room for the graph."""


@dataclass(frozen=True)
class Optimized:
    model: ir.Model
    report: Report
    types: Mapping[str, onnx.TypeProto]
    """Those of the inputs and outputs as they were written, since `onnx_ir` has no maps."""

    @classmethod
    def of(
        cls, source: onnx.ModelProto | str | os.PathLike[str] | bytes, disabled: Iterable[str] = ()
    ) -> Optimized:
        if isinstance(source, onnx.ModelProto):
            proto, path = copy.deepcopy(source), None
        else:
            proto, path = read_proto(source), None if isinstance(source, bytes) else Path(source)
        ports = (*proto.graph.input, *proto.graph.output)
        types = {port.name: copy.deepcopy(port.type) for port in ports if port.HasField("type")}
        model = from_proto(proto, path)
        del proto, ports  # and with them the second copy of the weights
        report = optimize_portably(model, frozenset(disabled))
        _make_names_unique(model.ir)
        return cls(model.ir, report, types)

    def to_proto(self) -> onnx.ModelProto:
        try:
            proto = ir.serde.serialize_model(self.model)
        except ir.serde.SerdeError as failure:
            problem = f"the model cannot be written again: {first_cause(failure)}"
            raise errors.InvalidGraph(problem) from failure
        for port in (*proto.graph.input, *proto.graph.output):
            if port.name in self.types:
                port.type.CopyFrom(self.types[port.name])
        return proto

    def save(self, path: Path) -> None:
        """Files appear whole or not at all. Weights too large for a protobuf go to `path`.data."""
        weights = (v.const_value for g in self.model.graphs() for v in g.initializers.values())
        is_large = sum(tensor.nbytes for tensor in weights if tensor is not None) > LARGEST_EMBEDDED
        names = [f"{path.name}.data", path.name] if is_large else [path.name]
        try:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnxjit-") as staging:
                if is_large:
                    ir.external_data.unload_from_model(
                        self.model, staging, names[0], size_threshold_bytes=1024
                    )
                Path(staging, path.name).write_bytes(self.to_proto().SerializeToString())
                for name in names:
                    Path(staging, name).replace(path.parent / name)
        except OSError as failure:
            raise errors.NoSuchFile(f"cannot write {path}: {failure.strerror}") from failure


def _make_names_unique(model: ir.Model) -> None:
    """Rewrites copy nodes and merge graphs. The model's inputs and outputs keep their names."""
    graphs = list(model.graphs())
    values = [*model.graph.inputs, *model.graph.outputs]
    for graph in graphs:
        values += [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs]
    _rename_repeats(list(dict.fromkeys(values)))
    for graph in graphs:
        _rename_repeats(list(graph))


def _rename_repeats(items: Sequence[ir.Node | ir.Value]) -> None:
    taken, claimed = {item.name for item in items}, set()
    serials = itertools.count(1)
    for item in items:
        if item.name and item.name in claimed:
            item.name = next(n for serial in serials if (n := f"{item.name}_{serial}") not in taken)
        claimed.add(item.name)
