"""How much a model may ask of the compiler. docs/limits.md lists the same numbers."""

from typing import NamedTuple

from onnxjit import errors


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, count: int, origin: str = "") -> None:
        if count > self.most:
            complaint = "".join(self.complaint(f"{count:,}"))
            raise errors.NotImplemented(f"{origin or 'the model'} is {complaint}")

    def complaint[Count](self, count: Count) -> tuple[str, Count, str]:
        return "past a limit of onnxjit: ", count, f" {self.what}, where the most is {self.most:,}"


NODES = Limit(500_000, "nodes once its functions are inlined")
NESTING = Limit(40, "levels of subgraphs and function calls")
RESHAPING_LOOPS = Limit(8, "nested loops whose states change in size")
RANK = Limit(32, "axes of one tensor")
ELEMENTS = Limit(2**59, "elements in one tensor, even one that is never stored")
STEPS = Limit(2**31, "elements in a stride, a dilation or a window's padding")
WINDOW_AXES = Limit(8, "axes along which one window slides")
SIZES = Limit(65_536, "entries in a list of sizes or axes")
TERMS = Limit(4_096, "terms in the formula of one size")
COMPUTED_BYTES = Limit(2**31, "bytes in a constant that is computed from far smaller ones")
COMPUTED_PRODUCTS = Limit(2**32, "multiplications to compute a constant from small ones")
PIECES = Limit(512, "phases or taps, which each get code of their own")
COLUMNS = Limit(2**24, "targets or n-gram positions")
EYE_COLUMNS = Limit(2**31 - 1, "columns of an identity matrix")
STRING_LENGTH = Limit(2**26, "characters in a string that it joins")
