"""A model's inputs, outputs and metadata, as plain data."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxjit import errors

type DeclaredShape = tuple[int | str | None, ...]


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        try:
            importlib.import_module("ml_dtypes")  # which teaches NumPy the narrow types
        except ImportError:
            raise errors.NotImplemented(f"arrays of {name} need: pip install ml_dtypes") from None
    return np.dtype(name)


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """As ONNX spells it, such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    dtype_name: str
    """NumPy's name for the innermost element type."""
    declared_shape: DeclaredShape | None
    """Of the tensor, or of a sequence's tensors. None if even the rank is left open."""

    @property
    def shape(self) -> list[int | str | None]:
        return list(self.declared_shape or ()) if self.kind == "tensor" else []

    @cached_property
    def is_optional(self) -> bool:
        return self.type.startswith("optional(")

    @cached_property
    def kind(self) -> str:
        """What it holds when it is present: "tensor", "seq", "map" or "seq_of_maps"."""
        inner = self.type.removeprefix("optional(")
        return "seq_of_maps" if inner.startswith("seq(map(") else inner.partition("(")[0]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.dtype_name)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    overridable: tuple[NodeArg, ...]
    """Inputs that have an initializer as their default."""
    metadata: ModelMetadata

    @cached_property
    def feedable(self) -> dict[str, NodeArg]:
        return {arg.name: arg for arg in (*self.inputs, *self.overridable)}

    @cached_property
    def output_positions(self) -> dict[str, int]:
        return {arg.name: position for position, arg in enumerate(self.outputs)}

    @property
    def is_numeric(self) -> bool:
        """Whether all inputs and outputs are tensors of numbers."""
        args = (*self.feedable.values(), *self.outputs)
        return all(arg.type.startswith("tensor(") and arg.dtype_name != "object" for arg in args)

    def input_named(self, name: str) -> NodeArg:
        if name not in self.feedable:
            raise errors.InvalidArgument(
                f"Invalid input name: {name}. The model's inputs are {list(self.feedable)}."
            )
        return self.feedable[name]

    def output_position(self, name: str) -> int:
        if name not in self.output_positions:
            raise self.unknown_output(name)
        return self.output_positions[name]

    def unknown_output(self, name: str) -> Exception:
        return errors.InvalidArgument(
            f"Invalid output name: {name}. The model's outputs are {list(self.output_positions)}."
        )

    def with_sizes(self, sizes: Mapping[str, int]) -> Signature:
        """The same, with numbers in place of these names of dimensions."""

        def fixed(arg: NodeArg) -> NodeArg:
            if arg.declared_shape is None:
                return arg
            shape = (sizes.get(n, n) if isinstance(n, str) else n for n in arg.declared_shape)
            return replace(arg, declared_shape=tuple(shape))

        groups = (self.inputs, self.outputs, self.overridable)
        inputs, outputs, overridable = (tuple(map(fixed, group)) for group in groups)
        return Signature(inputs, outputs, overridable, self.metadata)
