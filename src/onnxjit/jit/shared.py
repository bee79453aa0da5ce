"""Linking images and data into a shared object."""

import struct
from collections.abc import Mapping, Sequence

from onnxjit.jit import elf
from onnxjit.jit.flow import call_for_pointer
from onnxjit.jit.linker import STUB_BYTES, append, relocate
from onnxjit.jit.memory import Pointer
from onnxjit.jit.target import X86
from onnxjit.runtime.image import Image

_IMAGE_ALIGNMENT = 4096
"""AArch64 code finds its constants by their page of this size."""
_DATA_ALIGNMENT = 64
_PC32, _PAGE_OFFSET, _LOW_12_OF_WORD = 2, 275, 286
_ADDRESS_OF = "address_of."


def address_of(name: str) -> Pointer:
    """In code that `link_shared` will link: where an export, or a piece of data, starts."""
    return call_for_pointer(_ADDRESS_OF + name)


def link_shared(
    name: str,
    architecture: str,
    images: Sequence[Image],
    data: Mapping[str, memoryview],
    public: Mapping[str, str],
) -> elf.SharedObject:
    """An image may call the others' exports, libc and libm.

    `public` maps the shared object's symbols to the images' exports.
    """
    code, pieces = bytearray(), []
    known: dict[str, int] = {}
    stubs: list[tuple[str, int]] = []
    for image in images:
        start = append(code, image.code, _IMAGE_ALIGNMENT)
        known |= {role: elf.CODE_START + start + offset for role, offset in image.exports.items()}
        stubs += ((role, start + slot - STUB_BYTES) for role, slot in image.imports.items())
    at = elf.layout(len(code))
    end = at.data
    for role, piece in data.items():
        padding = memoryview(bytes(-piece.nbytes % _DATA_ALIGNMENT))
        pieces += [piece, padding]
        known[role], end = end, end + piece.nbytes + padding.nbytes
    imports = list(dict.fromkeys(role for role, _ in stubs))
    write_stub = _write_x86_stub if architecture == X86 else _write_arm_stub
    for role, place in stubs:
        slot = at.addresses + 8 * imports.index(role) - elf.CODE_START
        write_stub(code, place, slot, jumps=not role.startswith(_ADDRESS_OF))
    exports = {symbol: known[role] for symbol, role in public.items()}
    addresses = [known.get(role.removeprefix(_ADDRESS_OF), role) for role in imports]
    return elf.SharedObject(name, architecture, bytes(code), exports, addresses, pieces)


# An image keeps each outside address in its code, which a shared object may not write to.
# These stubs read it from `slot` instead, and either jump there or return it.


def _write_x86_stub(code: bytearray, place: int, slot: int, *, jumps: bool) -> None:
    # rex.w jmp [rip + n], or mov rax, [rip + n]; then ret
    code[place : place + 8] = bytes.fromhex("48ff25 00000000 cc" if jumps else "488b05 00000000 c3")
    relocate(code, place + 3, _PC32, slot - 4)


def _write_arm_stub(code: bytearray, place: int, slot: int, *, jumps: bool) -> None:
    # adrp x16, n; then ldr x16, [x16, n]; br x16, or ldr x0, [x16, n]; ret
    rest = (0xF9400210, 0xD61F0200) if jumps else (0xF9400200, 0xD65F03C0)
    struct.pack_into("<3I", code, place, 0x90000010, *rest)
    relocate(code, place, _PAGE_OFFSET, slot)
    relocate(code, place + 4, _LOW_12_OF_WORD, slot)
