"""Going through a large file quickly, with little of it in memory at a time."""

from collections.abc import Callable
from contextlib import suppress

from onnxjit.runtime.threads import available_cores, start_helpers

_MOST_THREADS = 4
_BYTES_FOR_A_THREAD = 8 << 20


def summarize(summary_at: Callable[[int], bytes], size: int, piece: int) -> bytes:
    """The joined summaries of the pieces. `summary_at` takes a start and should release the GIL."""
    starts = range(0, size, piece)
    unclaimed, summaries = iter(starts), dict[int, bytes]()

    def work() -> None:
        with suppress(OSError):  # the last line meets it again, on the caller's thread
            for start in unclaimed:
                summaries[start] = summary_at(start)

    wanted = min(size // _BYTES_FOR_A_THREAD, _MOST_THREADS)
    count = min(wanted, available_cores()) if wanted > 1 else 1
    helpers = start_helpers(work, count - 1)
    try:
        work()
    finally:
        for helper in helpers:
            helper.join()
    return b"".join(summaries.get(start) or summary_at(start) for start in starts)
