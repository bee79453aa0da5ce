"""Write docs/operators.md from the registry: `python scripts/list_operators.py`."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from onnxjit.graph.standard import find_schema, has_body
from onnxjit.ops import registry

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
OLDEST_OPSETS = {registry.ONNX: 7}

INTRODUCTION = """\
# Operators

`python scripts/list_operators.py` writes this page from the registry.

| Runs as | Meaning |
|---|---|
| native | Compiled to machine code, and fused with its neighbours. |
| function | Expanded to the function body that the standard gives it, and then compiled. |
| host step | A NumPy function that the program calls between kernels, at least for some inputs. |

Operators on sequences and optionals are host steps only where the length, or the presence, is
unknown until the model runs. To add an operator of your own, see
[Custom operators](api.md#custom-operators).
"""


def how_it_runs(domain: str, name: str, opset: int) -> str | None:
    """None if the operator does not exist at this opset."""
    schema = find_schema(domain, name, opset)
    if schema is None and find_schema(domain, name, registry.NEWEST_OPSETS.get(domain, 1)):
        return None
    if definition := registry.find(domain, name, opset):
        return "host step" if definition.on_host else "native"
    if schema is None or schema.deprecated:
        return None
    return "function" if has_body(schema) else "**not supported**"


def rows(domain: str, name: str) -> Iterator[str]:
    opsets = range(OLDEST_OPSETS.get(domain, 1), registry.NEWEST_OPSETS.get(domain, 1) + 1)
    ways = {opset: how_it_runs(domain, name, opset) for opset in opsets}
    for way in filter(None, dict.fromkeys(ways.values())):
        first, *later = (opset for opset in opsets if ways[opset] == way)
        yield f"| {name} | {first}{f'–{later[-1]}' if later else ''} | {way} |"


def page() -> str:
    standard = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    # Operators that a user of this process has registered do not belong here.
    built_in = {
        key
        for key, versions in registry.DEFINITIONS.items()
        if any(version.function.__module__.startswith("onnxjit.") for version in versions)
        and not key[0].startswith("onnxjit.")
    }
    operators = sorted(standard | built_in)
    lines = [INTRODUCTION]
    for domain in dict.fromkeys(domain for domain, _ in operators):
        lines += [
            f"## {domain or 'ai.onnx'}",
            "",
            "| Operator | Opsets | Runs as |",
            "|---|---|---|",
        ]
        lines += [row for key in operators if key[0] == domain for row in rows(*key)]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
