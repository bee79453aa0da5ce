"""Writing an ELF shared object, with no system linker.

Its segments are the loader's tables, the code, a table of addresses that turns read-only once it
is filled, and the data. A byte's offset in the file is also its address.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from onnxjit.jit.target import ARM, X86

SECTION, SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")

PAGE = 1 << 16
"""The largest page that Linux uses on either architecture."""
CODE_START = PAGE

_IDENTITY, _SHARED_OBJECT = b"\x7fELF\x02\x01\x01", 3
_LOAD, _DYNAMIC, _STACK, _READ_ONLY_ONCE_LOADED = 1, 2, 0x6474E551, 0x6474E552
_EXECUTE, _WRITE, _READ = 1, 2, 4
_GLOBAL_FUNCTION, _NO_VERSION = 0x12, 1
_TABLES_START = 512
_LIBC, _LIBM = "libc.so.6", "libm.so.6"


class _Machine(NamedTuple):
    number: int
    imported_address: int
    own_address: int
    """This and the above are kinds of relocation."""
    first_version: str
    versions: Mapping[str, str]
    """For the functions of which glibc would otherwise supply an obsolete version."""


_X86_VERSIONS = {
    "memcpy": "GLIBC_2.14",
    "pthread_cond_signal": "GLIBC_2.3.2",
    "pthread_cond_wait": "GLIBC_2.3.2",
}
_MACHINES = {
    X86: _Machine(62, 6, 8, "GLIBC_2.2.5", _X86_VERSIONS),
    ARM: _Machine(183, 1025, 1027, "GLIBC_2.17", {}),
}


class _Tag(IntEnum):
    """What an entry of the dynamic section gives."""

    END = 0
    NEEDED = 1
    RELOCATIONS_SIZE = 8
    RELOCATION_SIZE = 9
    STRINGS_SIZE = 10
    SYMBOL_SIZE = 11
    OWN_NAME = 14
    VERSIONED_LIBRARIES = 0x6FFFFFFF


class _Kind(NamedTuple):
    """What a section's header says, apart from where it is."""

    type: int
    flags: int = 2
    link: str = ""
    info: int = 0
    entry_size: int = 0
    tag: int = 0
    """That of the dynamic entry which gives its address."""


_SECTIONS = {
    "": _Kind(0, flags=0),
    ".dynsym": _Kind(11, link=".dynstr", info=1, entry_size=SYMBOL.size, tag=6),
    ".dynstr": _Kind(3, tag=5),
    ".hash": _Kind(5, link=".dynsym", entry_size=4, tag=4),
    ".gnu.version": _Kind(0x6FFFFFFF, link=".dynsym", entry_size=2, tag=0x6FFFFFF0),
    ".gnu.version_r": _Kind(0x6FFFFFFE, link=".dynstr", info=1, tag=0x6FFFFFFE),
    ".rela.dyn": _Kind(4, link=".dynsym", entry_size=RELOCATION.size, tag=7),
    ".text": _Kind(1, flags=6),
    ".got": _Kind(1, flags=3, entry_size=8),
    ".dynamic": _Kind(6, flags=3, link=".dynstr", entry_size=16),
    ".rodata": _Kind(1),
    ".shstrtab": _Kind(3, flags=0),
}
_NUMBERS = {name: number for number, name in enumerate(_SECTIONS)}


class Layout(NamedTuple):
    addresses: int
    data: int


def layout(code_bytes: int) -> Layout:
    """Where the segments after the code start."""
    addresses = CODE_START + code_bytes + -code_bytes % PAGE
    return Layout(addresses, addresses + PAGE)


@dataclass(frozen=True)
class SharedObject:
    name: str
    architecture: str
    code: bytes
    exports: Mapping[str, int]
    addresses: Sequence[int | str]
    """Each is an address in this file, or the name of a function in libc or libm."""
    data: Sequence[memoryview]

    def write(self, file: BinaryIO) -> None:
        """`file` must be new, so that what is skipped reads as zeros."""
        at, places = layout(len(self.code)), {"": (0, 0)}

        def put(name: str, address: int, *pieces: bytes | memoryview) -> None:
            start = file.seek(address + -address % 8)
            places[name] = start, sum(map(file.write, pieces))

        strings = _Strings()
        needed = [(_Tag.NEEDED, strings[_LIBC]), (_Tag.NEEDED, strings[_LIBM])]
        entries: list[tuple[int, int]] = [*needed, (_Tag.OWN_NAME, strings[self.name])]
        file.seek(_TABLES_START)
        for name, table in self._loader_tables(strings).items():
            put(name, file.tell(), table)
            entries.append((_SECTIONS[name].tag, places[name][0]))
        tables_end = file.tell()
        entries += [
            (_Tag.RELOCATIONS_SIZE, places[".rela.dyn"][1]),
            (_Tag.RELOCATION_SIZE, RELOCATION.size),
            (_Tag.STRINGS_SIZE, places[".dynstr"][1]),
            (_Tag.SYMBOL_SIZE, SYMBOL.size),
            (_Tag.VERSIONED_LIBRARIES, 1),
            (_Tag.END, 0),
        ]
        put(".text", CODE_START, self.code)
        put(".got", at.addresses, bytes(8 * len(self.addresses)))
        put(".dynamic", file.tell(), *(struct.pack("<qQ", *entry) for entry in entries))
        assert tables_end <= CODE_START and file.tell() <= at.data
        put(".rodata", at.data, *self.data)
        put(".shstrtab", file.tell(), bytes(_Strings(*_SECTIONS)))
        put("section headers", file.tell(), _section_headers(places))
        segments = [
            (_LOAD, _READ, 0, tables_end, PAGE),
            (_LOAD, _READ | _EXECUTE, *places[".text"], PAGE),
            (_LOAD, _READ | _WRITE, at.addresses, PAGE, PAGE),
            (_LOAD, _READ, *places[".rodata"], PAGE),
            (_DYNAMIC, _READ | _WRITE, *places[".dynamic"], 8),
            (_READ_ONLY_ONCE_LOADED, _READ, at.addresses, PAGE, 1),
            (_STACK, _READ | _WRITE, 0, 0, 16),
        ]
        file.seek(0)
        file.write(self._header(len(segments), places["section headers"][0]))
        for kind, rights, start, size, alignment in segments:
            file.write(_SEGMENT.pack(kind, rights, start, start, start, size, size, alignment))

    def _header(self, segments: int, section_headers: int) -> bytes:
        return _HEADER.pack(
            *(_IDENTITY, _SHARED_OBJECT, _MACHINES[self.architecture].number, 1, 0),
            *(_HEADER.size, section_headers, 0, _HEADER.size, _SEGMENT.size, segments),
            *(SECTION.size, len(_SECTIONS), _NUMBERS[".shstrtab"]),
        )

    def _loader_tables(self, strings: _Strings) -> dict[str, bytes]:
        machine = _MACHINES[self.architecture]
        imports = [name for name in self.addresses if isinstance(name, str)]
        names = ["", *imports, *self.exports]
        symbols = [bytes(SYMBOL.size)]
        symbols += (SYMBOL.pack(strings[name], _GLOBAL_FUNCTION, 0, 0, 0, 0) for name in imports)
        symbols += (
            SYMBOL.pack(strings[name], _GLOBAL_FUNCTION, 0, _NUMBERS[".text"], address, 0)
            for name, address in self.exports.items()
        )
        first = layout(len(self.code)).addresses
        relocations = (
            RELOCATION.pack(first + 8 * slot, machine.imported_address, names.index(address), 0)
            if isinstance(address, str)
            else RELOCATION.pack(first + 8 * slot, machine.own_address, 0, address)
            for slot, address in enumerate(self.addresses)
        )
        versions = dict.fromkeys([machine.first_version, *machine.versions.values()])
        numbers = {version: number for number, version in enumerate(versions, _NO_VERSION + 1)}
        chosen = (numbers.get(machine.versions.get(name, ""), _NO_VERSION) for name in names[1:])
        needs = _versions_of_libc(numbers, strings)
        one_bucket = [1, len(names), len(names) - 1, 0, *range(len(names) - 1)]
        return {
            ".dynsym": b"".join(symbols),
            ".dynstr": bytes(strings),
            ".hash": struct.pack(f"<{len(one_bucket)}I", *one_bucket),
            ".gnu.version": struct.pack(f"<{len(names)}H", 0, *chosen),
            ".gnu.version_r": needs,
            ".rela.dyn": b"".join(relocations),
        }


class _Strings:
    """A table of strings. Looking one up adds it, and gives its offset."""

    def __init__(self, *texts: str) -> None:
        self._table = b"".join(text.encode() + b"\0" for text in texts or [""])

    def __getitem__(self, text: str) -> int:
        ended = text.encode() + b"\0"
        if ended not in self._table:
            self._table += ended
        return self._table.index(ended)

    def __bytes__(self) -> bytes:
        return self._table


def _section_headers(places: Mapping[str, tuple[int, int]]) -> bytes:
    names, headers = _Strings(*_SECTIONS), b""
    for name, kind in _SECTIONS.items():
        start, size = places[name]
        place = start if kind.flags else 0, start, size
        rest = _NUMBERS[kind.link], kind.info, 8 if kind.flags else 0, kind.entry_size
        headers += SECTION.pack(names[name], kind.type, kind.flags, *place, *rest)
    return headers


def _versions_of_libc(numbers: Mapping[str, int], strings: _Strings) -> bytes:
    table = struct.pack("<HHIII", 1, len(numbers), strings[_LIBC], 16, 0)
    for version, number in numbers.items():
        to_next = 16 * (number < max(numbers.values()))
        table += struct.pack("<IHHII", _hash(version), 0, number, strings[version], to_next)
    return table


def _hash(name: str) -> int:
    total = 0
    for byte in name.encode():
        total = (total << 4) + byte
        total = (total ^ total >> 24 & 0xF0) & 0x0FFFFFFF
    return total
