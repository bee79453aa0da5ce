"""Checking what the caller feeds, and converting between its values and a program's arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from onnxjit import errors
from onnxjit.runtime import devices
from onnxjit.runtime.devices import CudaArray
from onnxjit.runtime.host.boxes import box
from onnxjit.runtime.signature import NodeArg, Signature
from onnxjit.runtime.values import OrtValue
from onnxjit.runtime.variant import Feed, Variant

type OutputForm = Literal["tensor", "box", "absent"] | int
"""How an output is made from a program's results. A number is a list of that many."""


def check_feed(signature: Signature, feed: Mapping[str, Any]) -> Feed:
    """The feed in the form that `Feed` describes, or an error that says what was expected."""
    if not isinstance(feed, Mapping):
        raise TypeError(f"the feed must map input names to values, but is a {type(feed).__name__}")
    feed = {name: v.content if isinstance(v, OrtValue) else v for name, v in feed.items()}
    missing = [a.name for a in signature.inputs if feed.get(a.name) is None and not a.is_optional]
    if missing:
        raise errors.MissingInput(
            f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
        )
    checked = {}
    for name, value in feed.items():
        arg = signature.input_named(name)
        if value is not None:
            checked[name] = _check_value(arg, value)
    return checked


def arguments(feed: Feed, variant: Variant) -> dict[str, NDArray[Any]]:
    """An array for each parameter of the variant's program."""
    return {
        name: np.asarray(value) if isinstance(value, np.ndarray | CudaArray) else box(value)
        for name, value in feed.items()
        if name not in variant.values
    }


def gather_outputs(results: Sequence[NDArray[Any]], forms: Sequence[OutputForm]) -> list[Any]:
    remaining = iter(results)
    return [_output(remaining, form) for form in forms]


def _output(results: Iterator[NDArray[Any]], form: OutputForm) -> Any:
    match form:
        case "tensor":
            return next(results)
        case "box":
            box = next(results)  # the result of an `Ending` is new, and already unpacked
            return _unshared(box.item()) if isinstance(box, np.ndarray) else box
        case "absent":
            return None
        case _:
            return [next(results) for _ in range(form)]


def _unshared(value: Any) -> Any:
    """A box may hold what the caller fed, or what another output holds."""
    if isinstance(value, Sequence):
        return [_unshared(item) for item in value]
    return None if value is None else value.copy()


def _check_value(arg: NodeArg, value: Any) -> Any:
    match arg.kind, value:
        case "tensor", _:
            is_on_device = type(value) is not np.ndarray and devices.is_on_gpu(value)
            array = _on_device(arg, value) if is_on_device else _array(arg, value)
            _check_shape(arg, array.shape)
            return array
        case "seq", list() | tuple():
            return [_array(arg, item) for item in value]
        case "map", Mapping():
            return _map(arg, value)
        case "map", [Mapping() as only]:
            return _map(arg, only)
        case "seq_of_maps", list() | tuple() if all(isinstance(item, Mapping) for item in value):
            return [_map(arg, item) for item in value]
    raise _wrong_type(arg, type(value).__name__)


def _map(arg: NodeArg, value: Mapping[Any, Any]) -> dict[Any, Any]:
    key_type = str if "map(string," in arg.type else int | np.integer
    for key in value:
        if not isinstance(key, key_type):
            raise _wrong_type(arg, f"a map with the key {key!r}")
    return dict(zip(value, _array(arg, list(value.values())).tolist(), strict=True))


def _array(arg: NodeArg, value: Any) -> NDArray[Any]:
    """Python's numbers and lists take the declared type. What has a dtype must have that one."""
    if type(value) is np.ndarray and value.dtype == arg.dtype != object and value.flags.carray:
        return value
    try:
        array = _as_array(value, arg.dtype)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as failure:
        raise _wrong_type(arg, f"a {type(value).__name__} that is not one: {failure}") from None
    if arg.dtype == object:
        return _strings(arg, array)
    if array.dtype != arg.dtype and array.dtype.newbyteorder() != arg.dtype:
        raise _wrong_type(arg, f"an array of {array.dtype}, not of {arg.dtype}")
    return np.require(array, arg.dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _on_device(arg: NodeArg, value: Any) -> CudaArray:
    try:
        array = devices.from_dlpack(value)
    except (TypeError, BufferError) as failure:
        raise _wrong_type(arg, f"a {type(value).__name__} that is not one: {failure}") from None
    if array.dtype != arg.dtype:
        raise _wrong_type(arg, f"an array of {array.dtype}, not of {arg.dtype}")
    return array


def _as_array(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(value, list | tuple | int | float):
        return np.asarray(value, dtype)
    if isinstance(value, str | bytes):  # NumPy would read a number from them
        return np.asarray(value, object)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def _strings(arg: NodeArg, array: NDArray[Any]) -> NDArray[Any]:
    def text(item: object) -> str:
        if isinstance(item, bytes):
            try:
                return item.decode()
            except UnicodeDecodeError:
                raise _wrong_type(arg, "bytes that are not UTF-8") from None
        if not isinstance(item, str):
            raise _wrong_type(arg, f"an element of type {type(item).__name__}")
        return str(item)

    return np.array([text(item) for item in array.flat], object).reshape(array.shape)


def _check_shape(arg: NodeArg, shape: tuple[int, ...]) -> None:
    declared = arg.declared_shape
    if not declared:
        return
    if len(shape) != len(declared):
        problem = "Invalid rank"
    elif any(isinstance(n, int) and n != size for n, size in zip(declared, shape, strict=True)):
        problem = "Got invalid dimensions"
    else:
        return
    raise errors.InvalidArgument(
        f"{problem} for input: {arg.name}. Expected the shape {arg.shape}, got {list(shape)}."
    )


def _wrong_type(arg: NodeArg, actual: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(
        f"Unexpected input data type for input: {arg.name}. Expected {arg.type}, got {actual}."
    )
