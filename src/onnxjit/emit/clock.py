"""The time, for generated code."""

from onnxjit import jit as k

_CLOCK_MONOTONIC, _CLOCK_MONOTONIC_COARSE = 1, 6


def nanoseconds(*, coarse: bool = False) -> k.Value:
    """The coarse clock moves every few milliseconds, and is much quicker to read."""
    clock, time = _CLOCK_MONOTONIC_COARSE if coarse else _CLOCK_MONOTONIC, k.stack(k.I64, 2)
    k.call_for(k.I32, "clock_gettime", k.literal(clock, k.I32), time)
    return time[0] * 1_000_000_000 + time[1]
