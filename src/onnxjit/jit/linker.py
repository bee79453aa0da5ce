"""Linking routines into one position-independent image, which loads without LLVM."""

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from onnxjit.jit import llvm
from onnxjit.jit.builder import Routine
from onnxjit.jit.elf import RELOCATION, SECTION, SYMBOL
from onnxjit.jit.target import X86
from onnxjit.runtime.image import Image

_SYMBOL_TABLE, _RELOCATIONS, _PROGRAM_BITS, _ALLOCATED = 2, 4, 1, 2

STUB_BYTES = 8
# Each jumps to the address stored in the 8 bytes that follow it.
_X86_STUB = bytes.fromhex("ff2502000000cccc")  # jmp [rip + 2]
_ARM_STUB = struct.pack("<II", 0x58000050, 0xD61F0200)  # ldr x16, 8; br x16


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Relocation(NamedTuple):
    place: int
    kind: int
    target: int | str
    addend: int


def link(
    exports: Mapping[str, Routine], progress: Callable[[int, int], None] | None = None
) -> Image:
    """Compile the exports and all that they call."""
    routines = {r.name: r for export in exports.values() for r in _with_callees(export)}
    code = bytearray()
    addresses: dict[str, int] = {}
    relocations: list[_Relocation] = []
    for done, elf in enumerate(llvm.object_codes(list(routines.values())), 1):
        relocations += _append_object(code, elf, addresses)
        if progress:
            progress(done, len(routines))
    target_cpu = next(iter(routines.values())).target
    stub = _X86_STUB if target_cpu.architecture == X86 else _ARM_STUB
    imports = {}
    for place, kind, target, addend in relocations:
        if isinstance(target, str) and target not in addresses:
            addresses[target] = append(code, stub + bytes(8), 16)
            imports[target] = len(code) - 8
        address = addresses[target] if isinstance(target, str) else target
        relocate(code, place, kind, address + addend)
    return Image(bytes(code), {role: addresses[r.name] for role, r in exports.items()}, imports)


def _with_callees(routine: Routine) -> Iterator[Routine]:
    yield routine
    for callee in routine.callees:
        yield from _with_callees(callee)


def append(code: bytearray, data: bytes, alignment: int) -> int:
    code += bytes(-len(code) % alignment)
    code += data
    return len(code) - len(data)


def _append_object(code: bytearray, elf: bytes, addresses: dict[str, int]) -> list[_Relocation]:
    """Add an ELF object's code, constants and global names, and return what is left to patch."""
    [table], [count] = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    headers = SECTION.iter_unpack(elf[table : table + 64 * count])
    sections = list(map(_Section._make, headers))
    contents = [elf[section.offset : section.offset + section.size] for section in sections]
    placed = {
        number: append(code, contents[number], max(section.alignment, 64))
        for number, section in enumerate(sections)
        if section.kind == _PROGRAM_BITS and section.flags & _ALLOCATED
    }
    [symbol_table] = (n for n, section in enumerate(sections) if section.kind == _SYMBOL_TABLE)
    names = contents[sections[symbol_table].link]
    symbols: list[int | str] = []
    for start, info, _, section, value, _ in SYMBOL.iter_unpack(contents[symbol_table]):
        name = names[start : names.index(0, start)].decode()
        symbols.append(placed[section] + value if section in placed else name)
        if section in placed and info >> 4:
            addresses[name] = placed[section] + value
    return [
        _Relocation(placed[section.info] + offset, kind, symbols[symbol], addend)
        for section, content in zip(sections, contents, strict=True)
        if section.kind == _RELOCATIONS and section.info in placed
        for offset, kind, symbol, addend in RELOCATION.iter_unpack(content)
    ]


def relocate(code: bytearray, place: int, kind: int, address: int) -> None:
    [word] = struct.unpack_from("<I", code, place)
    if kind in (2, 4):  # R_X86_64_PC32, PLT32
        word = address - place
    elif kind in (282, 283):  # R_AARCH64_JUMP26, CALL26
        word |= (address - place) >> 2 & 0x3FFFFFF
    elif kind == 275:  # R_AARCH64_ADR_PREL_PG_HI21
        pages = (address >> 12) - (place >> 12)
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _LOW_12_SHIFTS:
        word |= (address & 0xFFF) >> _LOW_12_SHIFTS[kind] << 10
    else:
        raise NotImplementedError(f"LLVM emitted a relocation of the unknown type {kind}")
    struct.pack_into("<I", code, place, word & 0xFFFFFFFF)


# R_AARCH64_ADD_ABS_LO12_NC, then LDST8, 16, 32, 64 and 128_ABS_LO12_NC
_LOW_12_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
