"""The epilogues that cuBLAS can do itself.

Relu is not among them, since nothing promises that cuBLAS's passes a NaN on.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxjit import dims
from onnxjit.jit import F64
from onnxjit.kernels import expr as E
from onnxjit.kernels.epilogue import Epilogue


@dataclass(frozen=True)
class Ending:
    """`scale * total + bias + addend`, perhaps rounded to float16."""

    scale: E.Literal | E.Argument | None = None
    bias: E.Load | None = None
    addend: E.Load | None = None


def ending_of(epilogue: Epilogue) -> Ending | None:
    value, total, column = epilogue.store.value, epilogue.total, epilogue.column
    # A single row may be written over what it adds, and cuBLAS allows that only for an addend.
    takes_bias = value.dtype != F64 and epilogue.store.offset is not column
    scales: list[E.Literal | E.Argument | None] = []
    biases, addends = [], []
    for term in _terms(_within("to_half", value)):
        load = _within("from_half", term)
        if term is total:
            scales.append(None)
        elif isinstance(load, E.Load) and load.offset is column and takes_bias:
            biases.append(load)
        elif isinstance(load, E.Load) and dims.stride_along(load.offset, column) == 1:
            addends.append(load)
        elif scale := _factor_of(total, term):
            scales.append(scale)
        else:
            return None
    if len(scales) != 1 or len(biases) > 1 or len(addends) > 1:
        return None
    return Ending(scales[0], *(loads[0] if loads else None for loads in (biases, addends)))


def _terms(value: E.Expr) -> Iterator[E.Expr]:
    if isinstance(value, E.Apply) and value.name == "add":
        for operand in value.operands:
            yield from _terms(operand)
    else:
        yield value


def _within(conversion: str, value: E.Expr) -> E.Expr:
    return value.operands[0] if isinstance(value, E.Apply) and value.name == conversion else value


def _factor_of(total: E.Expr, term: E.Expr) -> E.Literal | E.Argument | None:
    if isinstance(term, E.Apply) and term.name == "mul" and total in term.operands:
        return next((x for x in term.operands if isinstance(x, E.Literal | E.Argument)), None)
    return None
