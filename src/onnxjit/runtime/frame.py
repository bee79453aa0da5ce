"""The words that generated code and Python share. All are 64 bits wide.

A *frame* is the state of one run: this header, then the words that the program assigns.
A *port* is a run of frame words that describes an array: its address, then its sizes.
A *cell* is two frame words that own memory: its address, and its capacity in bytes.
"""

from enum import IntEnum

MOST_REPORTED = 15


class Frame(IntEnum):
    STATUS = 0
    """0, a `Status`, or 1 + the number of the program's message."""
    REPORTED = 1
    """The run-time values in the message."""
    ZERO = 16
    THREADS = 17
    POOL = 18
    DATA = 19
    """The address of the program's weights and tables."""
    SCRATCH = 20
    """A cell, shared out among the threads."""
    SCRATCH_SHARE = 22
    HOST = 23
    """The function that runs host steps."""
    PROFILE = 24
    """The address of a `Tally` for each step, or 0."""
    CANCEL = 25
    """The address of a word that stops the run when it is not 0."""
    ENTROPY = 32
    BUSY = 33
    END = 40


class Status(IntEnum):
    OUT_OF_MEMORY = -1
    CANCELLED = -2
    HOST_FAILED = -3


class Tally(IntEnum):
    """A step's part of a profile. All but the start are totals over its calls."""

    CALLS = 0
    FIRST_START = 1
    NANOSECONDS = 2
    TASKS = 3
    OPERATIONS = 4
    """This and the bytes stay 0 unless the program was compiled to count its work."""
    BYTES = 5
    SIZE = 6


class Pool(IntEnum):
    """The thread pool's header. One `Seat` for each thread follows it."""

    TAKEN = 0
    UNFINISHED = 16
    SEATS = 32


class Seat(IntEnum):
    """A thread's mailbox. The first cache line is all that it reads to start a task."""

    QUEUE = 0
    """Its next task, its last, and the number of threads at work; see `emit.pool`."""
    KERNEL = 1
    FRAME = 2
    OPERANDS = 3
    ASLEEP = 4
    POOL = 8
    NUMBER = 9
    MUTEX = 16
    CONDITION = 24
    SIZE = 32


class Stream(IntEnum):
    """How far a stream has come, and the step whose tasks it offers to idle threads."""

    POSITION = 0
    TAKEN = 1
    """Whether a thread is running it."""
    QUEUE = 2
    UNFINISHED = 3
    KERNEL = 4
    OPERANDS = 5
    SIZE = 16
    """No two share a cache line."""


class Binding(IntEnum):
    """What the Python entry point knows. One `Slot` for each input and output follows it."""

    FRAME = 0
    PREPARE = 1
    EXECUTE = 2
    INPUTS = 3
    OUTPUTS = 4
    DICT_TYPE = 5
    ARRAY_TYPE = 6
    NEW_ARRAY = 7
    EQUAL_DTYPES = 8
    NONE = 9
    SLOTS = 10


class Slot(IntEnum):
    NAME = 0
    DTYPE = 1
    RANK = 2
    PORT = 3
    LATE_ITEM_BYTES = 4
    """For an output whose shape is known only at the end, the size of an element; else 0."""
    HELD = 5
    SIZE = 6
