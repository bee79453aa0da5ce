"""Programs and signatures as JSON. Only the classes and functions listed here can be named."""

import dataclasses
import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from onnxjit import errors
from onnxjit.runtime.blobs import Bytes
from onnxjit.runtime.cpu import Target
from onnxjit.runtime.image import Image
from onnxjit.runtime.program import Ending, HostStep, KernelStep, Message, Port, Program, Purpose
from onnxjit.runtime.signature import ModelMetadata, NodeArg, Signature, dtype_named
from onnxjit.runtime.variant import Variant

_RECORDS: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        Ending, HostStep, Image, KernelStep, Message, ModelMetadata, NodeArg, Port, Program,
        Purpose, Signature, Target, Variant,
    )
}  # fmt: skip
_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}
_HOST_MODULES = ("arrays", "boxes", "casts", "images", "sequences", "tables", "text", "tokens")


@cache
def host_functions() -> dict[str, Callable[..., Any]]:
    """What a stored program may call, by names such as "text.split"."""
    functions: dict[str, Callable[..., Any]] = {}
    for short_name in _HOST_MODULES:
        module = importlib.import_module(f"onnxjit.runtime.host.{short_name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                functions[f"{short_name}.{name}"] = function
    return functions


def encode(value: Any, add_blob: Callable[[Bytes], list[int]]) -> Any:
    """A tuple becomes an array, and what else JSON lacks an object whose one key is its kind."""

    def tree(value: Any) -> Any:
        match value:
            case str() | int() | float() | None:
                return value
            case tuple():
                return list(map(tree, value))
            case list():
                return {"list": tree(tuple(value))}
            case frozenset():
                return {"set": tree(tuple(sorted(value)))}
            case Mapping():
                return {"map": tree(tuple(value.items()))}
            case slice():
                return {"slice": [value.start, value.stop]}
            case bytes():
                return {"bytes": add_blob(np.frombuffer(value, np.uint8))}
            case np.dtype():
                return {"dtype": value.name}
            case np.generic():
                return {"scalar": tree(np.asarray(value))}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": tree((value.shape, tuple(value.ravel().tolist())))}
            case np.ndarray():
                place = add_blob(value.ravel().view(np.uint8))
                return {"array": [value.dtype.name, list(value.shape), place]}
            case type() if value in _ERRORS.values():
                return {"error": value.__name__}
            case HostStep() | Ending() if value.function not in host_functions().values():
                raise errors.NotImplemented(f"{value.origin} calls Python code of your own")
        if type(value) in _RECORDS.values():
            names = (field.name for field in dataclasses.fields(value))
            return {type(value).__name__: {name: tree(getattr(value, name)) for name in names}}
        for name, function in host_functions().items():
            if function is value:
                return {"function": name}
        raise errors.NotImplemented(f"a program file cannot hold a {type(value).__name__}")

    return tree(value)


def decode(tree: Any, read_blob: Callable[[list[int]], Bytes]) -> Any:
    def value(tree: Any) -> Any:
        if type(tree) is list:
            return tuple(map(value, tree))
        if type(tree) is not dict:
            return tree
        [(kind, content)] = tree.items()
        if kind in _RECORDS:
            return _RECORDS[kind](**{name: value(field) for name, field in content.items()})
        return makers[kind](value(content))

    def array(dtype: str, shape: tuple[int, ...], place: list[int]) -> Any:
        return read_blob(place).view(dtype_named(dtype)).reshape(shape)

    makers: dict[str, Callable[[Any], Any]] = {
        "list": list,
        "set": frozenset,
        "map": dict,
        "slice": lambda ends: slice(*ends),
        "bytes": lambda place: read_blob(place).tobytes(),
        "dtype": dtype_named,
        "scalar": lambda holder: holder[()],
        "objects": lambda parts: np.fromiter(parts[1], object).reshape(parts[0]),
        "array": lambda parts: array(*parts),
        "error": _ERRORS.__getitem__,
        "function": lambda name: host_functions()[name],
    }
    return value(tree)
