"""Putting a failed run's status into words, in native code."""

from collections.abc import Sequence

from onnxjit import jit as k
from onnxjit.emit.library.constants import BLANK, Constants
from onnxjit.runtime.frame import MOST_REPORTED, Frame
from onnxjit.runtime.program import Message

type Parts = tuple[str | None, ...]
"""None stands for the next reported value."""

_OUT_OF_MEMORY = "there is not enough memory for tensors of these sizes"
_GUARD = "the library was compiled on an assumption that these inputs break: "
_MOST_DIGITS = 20


class Messages:
    """The program's messages, and after them those of the C functions."""

    def __init__(self, messages: Sequence[Message], constants: Constants) -> None:
        self._constants = constants
        self._all: list[Parts] = [m.parts if m.error else (_GUARD, *m.parts) for m in messages]

    def status(self, *parts: str | None) -> int:
        self._all.append(parts)
        return len(self._all)

    def spell(self, word: int, frame: k.Pointer) -> k.Pointer:
        """The text of the frame's status, which `word` owns. Emit this once all are known."""
        status = frame[Frame.STATUS]
        with k.when(status.eq(0)):
            k.leave(k.null())
        with k.when(status < 0):
            k.leave(self._constants.text(_OUT_OF_MEMORY))
        offsets = self._constants.words([self._constants.add_text(*parts) for parts in self._all])
        template = self._constants.at(offsets[status - 1])
        length = k.call_for(k.I64, "strlen", template)
        k.call("free", frame.pointer_at(word, k.U8))
        text = k.call_for_pointer("malloc", length + 1 + MOST_REPORTED * _MOST_DIGITS)
        frame.set_pointer(word, text)
        with k.when(text.address.eq(0)):
            k.leave(self._constants.text(_OUT_OF_MEMORY))
        end, blanks = k.Variable(0), k.Variable(0)
        for position in k.loop(length + 1):
            byte = template[position]
            for has_value in k.both_ways(byte.eq(BLANK) & (blanks.value < MOST_REPORTED)):
                if has_value:
                    end.value += _write_number(
                        text + end.value, frame[Frame.REPORTED + blanks.value]
                    )
                    blanks.value += 1
                else:
                    text[end.value] = k.select(byte.eq(BLANK), ord("?"), byte)
                    end.value += 1
        return text


def _write_number(text: k.Pointer, number: k.Value) -> k.Value:
    """Returns its length."""
    digits, first = k.stack(k.U8, _MOST_DIGITS), k.Variable(_MOST_DIGITS)
    rest = k.Variable(k.absolute(number).view(k.U64))
    with k.forever() as leave_if:
        first.value -= 1
        digits[first.value] = (rest.value % 10).to(k.U8) + ord("0")
        rest.value //= 10
        leave_if(rest.value.eq(0))
    with k.when(number < 0):
        first.value -= 1
        digits[first.value] = ord("-")
    k.copy_bytes(text, digits + first.value, _MOST_DIGITS - first.value)
    return _MOST_DIGITS - first.value
