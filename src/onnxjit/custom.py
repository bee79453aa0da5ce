"""Operators that users define, for sessions that are created afterwards."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from onnxjit.dims import Size
    from onnxjit.tensor import Tensor

type OutputTypes = Callable[..., Sequence[tuple[Sequence[Size | None], DTypeLike]]]

DOMAINS: set[str] = set()
"""Those in which users have defined operators."""


def custom_operator[F: Callable[..., Any]](
    domain: str, name: str, *, since: int = 1
) -> Callable[[F], F]:
    """Define an operator over `onnxjit.tensor`, to be compiled and fused like any other.

    The function takes the node's inputs by position and its attributes as keywords.
    """
    from onnxjit.ops.registry import operator

    DOMAINS.add(domain)
    return operator(name, since=since, domain=domain)


def host_operator[F: Callable[..., Any]](
    domain: str, name: str, *, since: int = 1, outputs: OutputTypes | None = None
) -> Callable[[F], F]:
    """Define an operator over NumPy arrays, which every run calls in Python.

    `outputs` takes the same arguments, with symbolic tensors for the arrays, and returns a shape
    and a dtype for each output; None is a size that only the run can tell. Without it there is
    one output, like the first input.
    """
    from onnxjit.ops.registry import operator
    from onnxjit.tensor import host_call

    def register(function: F) -> F:
        @functools.wraps(function)
        def traced(*inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
            given = [x for x in inputs if x is not None]
            types = (
                outputs(*inputs, **attributes) if outputs else [(given[0].shape, given[0].dtype)]
            )
            step = functools.partial(_call, function, [x is not None for x in inputs], attributes)
            return host_call(step, given, [(shape, np.dtype(dtype)) for shape, dtype in types])

        DOMAINS.add(domain)
        operator(name, since=since, domain=domain, on_host=True)(traced)
        return function

    return register


def _call(
    function: Callable[..., Any], present: Sequence[bool], attributes: dict[str, Any], *arrays: Any
) -> Any:
    given = iter(arrays)
    returned = function(*(next(given) if is_given else None for is_given in present), **attributes)
    return tuple(returned) if isinstance(returned, list) else returned
