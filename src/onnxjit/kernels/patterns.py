"""Loading a vector whose lanes lie at fixed distances, as with a stride or repeated elements."""

from collections.abc import Sequence

from onnxjit import jit as k

_MOST_LOADS = 4


def load_pattern(first: k.Pointer, distances: Sequence[int], mask: k.Value | None) -> k.Value:
    """Lanes that lie close are shuffled out of whole loads, none of which passes the outer two."""
    lowest, span = min(distances), max(distances) - min(distances) + 1
    width = 1 << min(span, len(distances)).bit_length() - 1
    if mask is not None or span > _MOST_LOADS * width:
        return first.gather(k.vector(distances, k.I32), mask)
    starts = [min(start, span - width) for start in range(0, span, width)]
    pieces = [first[k.Lanes(lowest + start, width)] for start in starts]
    pieces += pieces[:1] * (len(pieces) == 3)  # LLVM shuffles whole powers of two best
    places = (divmod(distance - lowest, width) for distance in distances)
    picks = [2 * number * width + rest - starts[number] for number, rest in places]
    whole = k.join(pieces)
    return k.shuffle(whole, whole, picks)
