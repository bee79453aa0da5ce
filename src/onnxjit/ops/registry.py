"""The table of operators."""

import inspect
from annotationlib import Format
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxjit.ops.roles import Declaration

ONNX, ML, MICROSOFT = "", "ai.onnx.ml", "com.microsoft"
CHANNELS_LAST = "onnxjit.channels_last"
NEWEST_OPSETS = {ONNX: 29, ML: 5, MICROSOFT: 1}


@dataclass(frozen=True)
class Definition:
    """One version of an operator.

    `function` takes the node's inputs by position, None where one is left out, and its
    attributes as keywords. If it names the keywords `output_count` or `opset`, it gets those
    too. It returns a value or a sequence of values, of which the node may use only the first.
    `values` describes the inputs and attributes that are not tensors or plain data.
    """

    function: Callable[..., Any]
    since: int
    on_host: bool
    roles: Declaration | None

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, annotation_format=Format.FORWARDREF)

    def context(self, **offered: int) -> dict[str, int]:
        """Those of these keywords that the function names."""
        return {name: n for name, n in offered.items() if name in self.signature.parameters}


DEFINITIONS: defaultdict[tuple[str, str], list[Definition]] = defaultdict(list)


def operator[F: Callable[..., Any]](
    name: str,
    *,
    since: int = 1,
    domain: str = ONNX,
    on_host: bool = False,
    roles: Declaration | None = None,
) -> Callable[[F], F]:
    """Define an operator from opset `since` until the next definition.

    With `roles`, the optimizer can move Transposes and Slices through it.
    """

    def register(function: F) -> F:
        versions = DEFINITIONS[domain, name]
        versions.insert(0, Definition(function, since, on_host, roles))
        versions.sort(key=lambda definition: -definition.since)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Definition | None:
    versions = DEFINITIONS.get((domain, name), [])
    return next((definition for definition in versions if definition.since <= opset), None)
