"""A context's own threads. They end with it, so that the library can then be unloaded."""

from enum import IntEnum

from onnxjit import jit as k
from onnxjit.emit import pool
from onnxjit.runtime.frame import Frame, Pool, Seat
from onnxjit.runtime.threads import MOST_THREADS

_AFFINITY_WORDS = 128
_ALIGNMENT = 128


class Roster(IntEnum):
    """The words that say which threads there are."""

    PROCESS = 0
    STARTED = 1
    HANDLES = 2
    SIZE = HANDLES + MOST_THREADS


def start(frame: k.Pointer, roster: k.Pointer, wanted: k.Value, work: k.Pointer) -> k.Value:
    """Returns whether there was memory. A thread that cannot start only leaves its seat empty."""
    threads = k.smaller(k.select(wanted > 0, wanted, _available_cores()), MOST_THREADS)
    words = zeroed_words(Pool.SEATS + threads * Seat.SIZE)
    frame[Frame.THREADS] = threads
    frame.set_pointer(Frame.POOL, words)
    roster[Roster.PROCESS] = _process()
    with k.when(words.address.ne(0)), k.forever() as leave_if:
        number = roster[Roster.STARTED] + 1
        leave_if(number >= threads)
        seat, handle = pool.seat_of(words, number), roster + (Roster.HANDLES + number)
        seat.set_pointer(Seat.POOL, words)
        seat[Seat.NUMBER] = number
        leave_if(k.call_for(k.I32, "pthread_create", handle, k.null(), work, seat).ne(0))
        roster[Roster.STARTED] = number
    return words.address.ne(0)


def stop(frame: k.Pointer, roster: k.Pointer) -> None:
    words = frame.pointer_at(Frame.POOL, k.I64)
    with k.when(~was_forked(roster)):
        for number in k.loop(1, roster[Roster.STARTED] + 1):
            pool.dismiss(pool.seat_of(words, number))
        for number in k.loop(1, roster[Roster.STARTED] + 1):
            k.call_for(k.I32, "pthread_join", roster[Roster.HANDLES + number], k.null())
    k.call("free", words)


def was_forked(roster: k.Pointer) -> k.Value:
    """Whether this is a child process, which has none of the threads."""
    return roster[Roster.PROCESS].ne(_process())


def zeroed_words(count: k.Integer) -> k.Pointer:
    """Null if there is no memory."""
    size = (8 * count + _ALIGNMENT - 1) & -_ALIGNMENT
    words = k.call_for_pointer("aligned_alloc", _ALIGNMENT, size).view(k.I64)
    with k.when(words.address.ne(0)):
        k.fill_bytes(words, 0, size)
    return words


def _process() -> k.Value:
    return k.call_for(k.I32, "getpid").to(k.I64)


def _available_cores() -> k.Integer:
    mask, cores = k.stack(k.I64, _AFFINITY_WORDS), k.Variable(0)
    this_thread = k.literal(0, k.I32)
    with k.when(
        k.call_for(k.I32, "sched_getaffinity", this_thread, 8 * _AFFINITY_WORDS, mask).eq(0)
    ):
        for word in k.loop(_AFFINITY_WORDS):
            cores.value += k.intrinsic("ctpop", mask[word])
    return k.larger(cores.value, 1)
