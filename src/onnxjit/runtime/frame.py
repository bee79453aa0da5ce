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
    """The routine that runs a host step."""
    PROFILE = 24
    """The address of a `Tally` for each step, or 0."""
    CANCEL = 25
    """The address of a word that stops the run when it is not 0."""
    HOST_STEPS = 26
    """The Python function that `HOST` calls with a step's number."""
    CHECK_SIGNALS = 27
    """The routine that lets Python handle signals."""
    FLUSHES_DENORMALS = 28
    ADDED_MODE = 29
    """The bits that this run has set in its caller's floating-point mode."""
    DEPUTIES = 30
    """A cell of frames for other threads, and how many; see `emit.deputies`."""
    ENTROPY = 32
    BUSY = 33
    COUNTDOWN = 34
    """The steps until the next call of `CHECK_SIGNALS`, or 0 for never."""
    STRIDE = 35
    """Where the countdown started."""
    PERIOD = 36
    """The time of that call, or 0 before a run's first."""
    RAISED = 37
    """The type of an exception or 0, then its value and its traceback."""
    PRINCIPAL = 40
    """In a deputy, the frame that it works for; else 0."""
    END = 41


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
    WORK = 24
    """The routine that a new thread runs."""
    MAIN_THREAD = 25
    """The one on which Python handles signals."""
    SEATS = 32


class Seat(IntEnum):
    """A thread's mailbox. The first cache line is all that it reads to start a task."""

    QUEUE = 0
    """Its next task, its last, and the number of threads at work; see `emit.pool`."""
    KERNEL = 1
    FRAME = 2
    OPERANDS = 3
    STATE = 4
    """A `Worker`."""
    FLOAT_MODE = 5
    """That of the thread whose tasks these are."""
    POOL = 8
    NUMBER = 9
    MUTEX = 16
    CONDITION = 24
    SIZE = 32


class Worker(IntEnum):
    AWAKE = 0
    ASLEEP = 1
    LOST = 2
    """It stayed behind in the parent process. Waking it starts another."""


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


class Request(IntEnum):
    """The entry point's optional second argument."""

    CANCEL = 0
    PROFILE = 1
    OFFERS = 2
    """Two words for each output: the caller's array or 0, and whether to write there."""
