"""The thread pool.

A step's tasks are dealt out in runs, one run to each seat, so that a thread meets the same part
of the data in every step. A thread takes tasks from the front of its own queue, and then from
the back of the others'. Nobody waits for a thread that has not begun a task, so one that is
asleep or descheduled only goes unused.
"""

from functools import cache

from onnxjit import jit as k
from onnxjit.jit import float_mode
from onnxjit.runtime.frame import Frame, Pool, Seat, Worker

WORDS = k.PointerTo(k.I64)

_FIELD_BITS = 24
_FIELD = (1 << _FIELD_BITS) - 1
_DISMISSED = -1
"""A queue with no tasks, whose thread is to end."""
_SPINS_BEFORE_SLEEP = 30_000
_SPINS_BETWEEN_YIELDS = 2048


@cache
def launch(target: k.Target) -> k.Routine:
    """`(frame, kernel, operands, tasks, share)` runs every task, and waits for all of them.

    `share` is where in the scratch memory the calling thread's own part starts.
    """

    def body(
        frame: k.Pointer, kernel: k.Pointer, operands: k.Pointer, tasks: k.Value, share: k.Value
    ) -> None:
        pool = frame.pointer_at(Frame.POOL, k.I64)
        crew = k.smaller(frame[Frame.THREADS], tasks)
        with k.when(crew > 1), k.when(k.compare_and_swap(pool + Pool.TAKEN, 0, 1)):
            k.atomic_store(pool + Pool.UNFINISHED, tasks)
            mode = float_mode.read()
            for countdown in k.loop(crew):
                number = crew - 1 - countdown
                seat = seat_of(pool, number)
                seat.set_pointer(Seat.KERNEL, kernel)
                seat.set_pointer(Seat.FRAME, frame)
                seat.set_pointer(Seat.OPERANDS, operands)
                seat[Seat.FLOAT_MODE] = mode
                first, end = (k.quotient(tasks * n, crew) for n in (number, number + 1))
                k.atomic_store(
                    seat + Seat.QUEUE, first | end << _FIELD_BITS | crew << 2 * _FIELD_BITS
                )
                _wake(seat)
            k.call(_take_tasks(target), pool, 0, crew)
            spins = k.Variable(0)
            with k.forever() as leave_if:
                leave_if(k.atomic_load(pool + Pool.UNFINISHED).eq(0))
                _spin(spins)
            k.atomic_store(pool + Pool.TAKEN, 0)
            k.leave()
        for task in k.loop(tasks):
            scratch = frame.pointer_at(Frame.SCRATCH, k.U8) + share
            k.call(kernel, frame, operands, task, task - 1, scratch)

    return k.define("launch", target, [WORDS, WORDS, WORDS, k.I64, k.I64], body)


@cache
def work(target: k.Target, releases_x87: bool) -> k.Routine:
    """`(seat)` is the life of a worker thread."""

    def body(seat: k.Pointer) -> None:
        if releases_x87:
            float_mode.release_x87()
        spins = k.Variable(0)
        with k.forever() as leave_if:
            queue = k.atomic_load(seat + Seat.QUEUE)
            leave_if(queue.eq(_DISMISSED))
            first, end, crew = _fields(queue)
            for has_tasks in k.both_ways(first < end):
                if has_tasks:
                    pool = seat.pointer_at(Seat.POOL, k.I64)
                    k.call(_take_tasks(target), pool, seat[Seat.NUMBER], crew)
                    spins.value = 0
                else:
                    _spin(spins)
                    with k.when(spins.value > _SPINS_BEFORE_SLEEP):
                        _sleep(seat)
                        spins.value = 0

    return k.define("work", target, [WORDS], body)


def dismiss(seat: k.Pointer) -> None:
    """Make an idle pool's worker return. Unlike a task, this must not be slept through."""
    k.call_for(k.I32, "pthread_mutex_lock", seat + Seat.MUTEX)
    k.atomic_store(seat + Seat.QUEUE, _DISMISSED)
    k.call_for(k.I32, "pthread_mutex_unlock", seat + Seat.MUTEX)
    _wake(seat)


@cache
def _take_tasks(target: k.Target) -> k.Routine:
    def body(pool: k.Pointer, me: k.Value, crew: k.Value) -> None:
        mode = k.Variable(float_mode.read())
        for distance in k.loop(crew):
            number = me + distance
            seat, is_mine = (
                seat_of(pool, k.select(number < crew, number, number - crew)),
                me.eq(number),
            )
            # The step cannot end before these are reported, so they are all of one step.
            done, previous = k.Variable(0), k.Variable(-1)
            with k.forever() as leave_if:
                queue = k.atomic_load(seat + Seat.QUEUE)
                first, end, allowed = _fields(queue)
                # A slow thread may find the next step here, which may have a smaller crew.
                leave_if((first >= end) | (me >= allowed))
                rest = k.select(is_mine, queue + 1, queue - (1 << _FIELD_BITS))
                with k.when(k.compare_and_swap(seat + Seat.QUEUE, queue, rest)):
                    with k.when(seat[Seat.FLOAT_MODE].ne(mode.value)):
                        mode.value = seat[Seat.FLOAT_MODE]
                        float_mode.write(mode.value)
                    frame = seat.pointer_at(Seat.FRAME, k.I64)
                    scratch = (
                        frame.pointer_at(Frame.SCRATCH, k.U8) + me * frame[Frame.SCRATCH_SHARE]
                    )
                    kernel, operands = (
                        seat.pointer_at(n, k.I64) for n in (Seat.KERNEL, Seat.OPERANDS)
                    )
                    task = k.select(is_mine, first, end - 1)
                    k.call(kernel, frame, operands, task, previous.value, scratch)
                    done.value, previous.value = done.value + 1, task
            with k.when(done.value > 0):
                with k.when(k.atomic_add(pool + Pool.UNFINISHED, -done.value).eq(done.value)):
                    k.leave()

    return k.define("take_tasks", target, [WORDS, k.I64, k.I64], body)


def seat_of(pool: k.Pointer, number: k.Integer) -> k.Pointer:
    return pool + (Pool.SEATS + number * Seat.SIZE)


def _fields(queue: k.Value) -> tuple[k.Value, k.Value, k.Value]:
    return queue & _FIELD, queue >> _FIELD_BITS & _FIELD, queue >> 2 * _FIELD_BITS


def _spin(spins: k.Variable) -> None:
    k.pause()
    spins.value += 1
    with k.when((spins.value % _SPINS_BETWEEN_YIELDS).eq(0)):
        k.call_for(k.I32, "sched_yield")


def _sleep(seat: k.Pointer) -> None:
    k.call_for(k.I32, "pthread_mutex_lock", seat + Seat.MUTEX)
    with k.when(k.atomic_load(seat + Seat.QUEUE).ne(_DISMISSED)):
        k.atomic_store(seat + Seat.STATE, Worker.ASLEEP)
    with k.forever() as leave_if:
        leave_if(k.atomic_load(seat + Seat.STATE).eq(Worker.AWAKE))
        k.call_for(k.I32, "pthread_cond_wait", seat + Seat.CONDITION, seat + Seat.MUTEX)
    k.call_for(k.I32, "pthread_mutex_unlock", seat + Seat.MUTEX)


def _wake(seat: k.Pointer) -> None:
    state = k.atomic_load(seat + Seat.STATE)
    with k.when(state.ne(Worker.AWAKE)):
        k.call_for(k.I32, "pthread_mutex_lock", seat + Seat.MUTEX)
        k.atomic_store(seat + Seat.STATE, Worker.AWAKE)
        k.call_for(k.I32, "pthread_mutex_unlock", seat + Seat.MUTEX)
        k.call_for(k.I32, "pthread_cond_signal", seat + Seat.CONDITION)
        with k.when(state.eq(Worker.LOST)):
            life = seat.pointer_at(Seat.POOL, k.I64).pointer_at(Pool.WORK, k.U8)
            k.call_for(k.I32, "pthread_create", k.stack(k.I64, 1), k.null(), life, seat)
