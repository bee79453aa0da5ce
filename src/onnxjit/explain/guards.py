"""Spelling out what a program assumes of its sizes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from onnxjit.dims import Dim, Size, Symbol
from onnxjit.dims.functions import Step
from onnxjit.dims.polynomial import from_terms, terms_of
from onnxjit.tensor import Tensor
from onnxjit.tensor.scope import Check


def find_guards(inputs: Mapping[str, Tensor], checks: Iterable[Check]) -> dict[str, list[str]]:
    """For each condition, the inputs or nodes that rely on it."""
    guards = defaultdict(list)
    for name, x in inputs.items():
        for axis, size in enumerate(x.shape):
            if isinstance(size, Symbol) and size.name != (own := f"{name}.shape[{axis}]"):
                guards[f"equal to {size}, as declared"].append(own)
    for check in checks:
        if check.error is None:
            guards[spell_condition(check.condition)].append(str(check.message[0]))
    return dict(guards)


def spell_condition(condition: Size) -> str:
    """Most are a product of steps, each of which is 1 where its argument is not negative."""
    [(factors, coefficient), *others] = terms_of(condition).items()
    margins = [factor.arguments[0] for factor in factors if isinstance(factor, Step)]
    if others or coefficient != 1 or len(margins) < len(factors):
        return f"{condition} = 1"
    clauses = []
    while margins:
        margin = margins.pop(0)
        is_equation = -margin in margins
        if is_equation:
            margins.remove(-margin)
        left, right = _positive_terms(margin), _positive_terms(-margin)
        if isinstance(left, Dim):
            clauses.append(f"{left} {'=' if is_equation else '≥'} {right}")
        else:
            clauses.append(f"{right} {'=' if is_equation else '≤'} {left}")
    return " and ".join(clauses)


def _positive_terms(size: Size) -> Size:
    return from_terms({monomial: n for monomial, n in terms_of(size).items() if n > 0})
