"""The functions that a C library exports; its header says what each does.

A context is the program's frame, followed by words of its own.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from onnxjit import jit as k
from onnxjit.emit.library import tensors, workers
from onnxjit.emit.library.constants import Constants
from onnxjit.emit.library.interface import Argument, Interface
from onnxjit.emit.library.messages import Messages
from onnxjit.emit.pool import WORDS
from onnxjit.emit.support import RELEASE, WORK, stop_if_failed
from onnxjit.jit import features, float_mode
from onnxjit.jit.shared import address_of
from onnxjit.runtime.frame import Frame
from onnxjit.runtime.program import Program

WEIGHTS = "onnxjit_weights"

_TEXT = k.PointerTo(k.U8)
_NO_MEMORY = "there is not enough memory for a context"


class Api:
    def __init__(self, program: Program, interface: Interface, target: k.Target) -> None:
        self.constants = Constants()
        self._program, self._interface, self._target = program, interface, target
        self._messages = Messages(program.messages, self.constants)
        self._roster = program.frame_words
        self._message = self._roster + workers.Roster.SIZE
        self._turn = self._message + 1
        """Runs take turns at two sets of outputs, so that one run's can be the next's inputs."""
        self._results, self._words = [], self._turn + 1
        for output in interface.outputs:
            self._results.append(tensors.Result(output, self._words))
            self._words = self._results[-1].end

    def functions(self) -> dict[str, k.Routine]:
        """They are for the baseline CPU, so that they get far enough to refuse an unfit one."""
        target, interface = self._target.baseline, self._interface
        attempt = k.define("attempt", target, [WORDS] * 3, self._attempt)
        spell = partial(self._messages.spell, self._message)
        run = partial(self._run, attempt, k.define("spell", target, [WORDS], spell, _TEXT))
        describe_input = partial(self._describe, interface.inputs)
        describe_output = partial(self._describe, interface.outputs)
        return {
            "create_context": k.define("create", target, [WORDS, k.I32], self._create, _TEXT),
            "destroy_context": k.define("destroy", target, [WORDS], self._destroy),
            "run": k.define("run", target, [WORDS] * 3, run, _TEXT),
            "input": k.define("input", target, [k.I32, WORDS], describe_input, _TEXT),
            "output": k.define("output", target, [k.I32, WORDS], describe_output, _TEXT),
        }

    def _create(self, result: k.Pointer, threads: k.Value) -> k.Pointer:
        self._refuse(result.address.eq(0), "the place for the context is NULL")
        result.set_pointer(0, k.null())
        self._refuse(threads < 0, "the number of threads is negative")
        for feature, is_usable in features.presence(self._target):
            cause = f"this CPU lacks {feature}: the library was compiled for {self._target.cpu}"
            self._refuse(~is_usable, cause)
        frame = workers.zeroed_words(self._words)
        self._refuse(frame.address.eq(0), _NO_MEMORY)
        work = address_of(WORK)
        with k.when(~workers.start(frame, frame + self._roster, threads.to(k.I64), work)):
            k.call("free", frame)
            k.leave(self.constants.text(_NO_MEMORY))
        frame.set_pointer(Frame.DATA, address_of(WEIGHTS))
        frame.set_pointer(Frame.CANCEL, frame + Frame.ZERO)
        k.call_for(k.I32, "getentropy", frame + Frame.ENTROPY, 8)
        prepare, offsets = address_of("prepare"), self._program.code.exports
        for word in filter(str.isdigit, offsets):
            frame.set_pointer(int(word), prepare + (offsets[word] - offsets["prepare"]))
        result.set_pointer(0, frame)
        return k.null()

    def _destroy(self, frame: k.Pointer) -> None:
        with k.when(frame.address.eq(0)):
            k.leave()
        workers.stop(frame, frame + self._roster)
        k.call(RELEASE, frame)
        results = (result.cell(turn) for result in self._results for turn in (0, 1))
        for cell in (*results, self._message):
            k.call("free", frame.pointer_at(cell, k.U8))
        k.call("free", frame)

    def _run(
        self,
        attempt: k.Routine,
        spell: k.Routine,
        frame: k.Pointer,
        inputs: k.Pointer,
        outputs: k.Pointer,
    ) -> k.Pointer:
        self._refuse(frame.address.eq(0), "the context is NULL")
        if self._interface.inputs:
            self._refuse(inputs.address.eq(0), "the array of inputs is NULL")
        self._refuse(outputs.address.eq(0), "the array of outputs is NULL")
        is_mine = k.compare_and_swap(frame + Frame.BUSY, 0, 1)
        self._refuse(~is_mine, "another thread is running this context; give each its own")
        with k.when(frame[Frame.THREADS] > 1), k.when(workers.was_forked(frame + self._roster)):
            frame[Frame.THREADS] = 1
        frame[Frame.STATUS] = 0
        with float_mode.flushing() if self._program.flushes_denormals else nullcontext():
            k.call(attempt, frame, inputs, outputs)
        message = k.call_for_pointer(spell, frame)
        k.atomic_store(frame + Frame.BUSY, 0)
        return message

    def _attempt(self, frame: k.Pointer, inputs: k.Pointer, outputs: k.Pointer) -> None:
        """A run, which leaves any failure in the frame's status."""
        turn = frame[self._turn]
        for index, argument in enumerate(self._interface.inputs):
            tensors.read_input(frame, tensors.at(inputs, index), argument, self._messages)
        for entry_point, late in (("prepare", False), ("execute", True)):
            k.call(entry_point, frame)
            stop_if_failed(frame)
            for result in self._results:
                if result.output.port.is_late == late:
                    result.allocate(frame, turn)
        for index, result in enumerate(self._results):
            result.hand_over(frame, turn, tensors.at(outputs, index))
        frame[self._turn] = 1 - turn

    def _describe(
        self, arguments: Sequence[Argument], index: k.Value, tensor: k.Pointer
    ) -> k.Pointer:
        for number, argument in enumerate(arguments):
            with k.when(index.eq(number)):
                sizes = [size if isinstance(size, int) else -1 for size in argument.shape]
                with k.when(tensor.address.ne(0)):
                    tensors.write(tensor, argument, self.constants.words(sizes), k.null())
                k.leave(self.constants.text(argument.name))
        return k.null()

    def _refuse(self, condition: k.Value, cause: str) -> None:
        with k.when(condition):
            k.leave(self.constants.text(cause))
