"""Cubins: the kernels of one translation unit, compiled for one architecture."""

import math
import re
from collections.abc import Iterator, KeysView
from functools import cached_property
from struct import Struct

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary import sass, sass_maxwell
from archwheel.binary.body import Body, Habits
from archwheel.binary.buffer import Buffer, FormatError, take, unpack, unpack_table
from archwheel.binary.elf import EM_CUDA, SHT_RELA, STT_FUNC, Elf, Section

_STO_KERNEL = 0x10
_SHT_REL = 9
_SHT_INFO, _SHT_COMPAT = 0x70000000, 0x70000086
_RECORD = Struct("<BBH")
_FORMAT_SIZED = 4
_INFO_EXTERNS, _COMPAT_SPECIFIC = 0x0F, 0x09
_INFO_MAX_THREADS, _INFO_EXACT_THREADS, _INFO_REGISTERS = 0x05, 0x10, 0x2F
_SYMBOL_INDEX = Struct("<I")
_BLOCK_SHAPE, _SYMBOL_AND_COUNT = Struct("<III"), Struct("<II")
_RELOCATED_SYMBOL = {_SHT_REL: Struct("<12xI"), SHT_RELA: Struct("<12xI8x")}
_RELEASE = re.compile(rb"release (\d{1,3})\.(\d{1,3})")
# The header's flags were laid out anew in ELF ABI version 8.
_NEW_ABI = 8
_OLD_FLAG_SPECIFIC, _NEW_FLAG_SPECIFIC = 0x800, 0x8
# From SM 9.0, a kernel's shared section starts with the 1 KiB that the system keeps for itself.
_FIRST_SM_WITH_RESERVE, _RESERVED_SHARED_BYTES = Sm(9, 0), 1024


class Cubin:
    def __init__(self, data: Buffer, start: int = 0, end: int | None = None) -> None:
        self._elf = elf = Elf(data, start, end)
        self._bodies: dict[int, Body] = {}
        self._unread_bytes = (len(data) if end is None else end) - start
        if elf.machine != EM_CUDA:
            raise FormatError("it is not a cubin")
        self.sm = Sm.from_number(elf.flags >> (8 if elf.abi_version >= _NEW_ABI else 0) & 0xFF)
        self._code_sections = {
            symbol.name: symbol.section
            for symbol in elf.symbols
            if symbol.other & _STO_KERNEL and symbol.type == STT_FUNC and symbol.defined
        }

    @property
    def kernels(self) -> KeysView[str]:
        return self._code_sections.keys()

    @property
    def image(self) -> Image:
        """For a cubin outside any fatbin. `f` leaves no mark, and runs where a plain one does."""
        elf = self._elf
        flag = _NEW_FLAG_SPECIFIC if elf.abi_version >= _NEW_ABI else _OLD_FLAG_SPECIFIC
        specific = elf.flags & flag or any(
            attribute == _COMPAT_SPECIFIC and any(value)
            for section in elf.sections_of_type(_SHT_COMPAT)
            for attribute, value in self._records(section)
        )
        return Image(self.sm, "a" if specific else "")

    @property
    def toolkit(self) -> tuple[int, int] | None:
        """The CUDA release that compiled it, if it says."""
        elf = self._elf
        if elf.abi_version < _NEW_ABI:
            return divmod(elf.version, 10)
        note = elf.section(".note.nv.tkinfo")
        release = _RELEASE.search(elf.contents(note)) if note else None
        return (int(release[1]), int(release[2])) if release else None

    def body(self, kernel: str) -> Body:
        index = self._code_sections[kernel]
        if index not in self._bodies:
            self._bodies[index] = self._classify(index)
        return self._bodies[index]

    def habits(self, kernel: str) -> Habits:
        if self.sm.major < 7:
            return Habits()
        index = self._code_sections[kernel]
        code = self._elf.contents(self._elf.section_at(index))
        return sass.habits(code, self.sm, lambda: self._callees(index))

    def _classify(self, index: int) -> Body:
        code = self._elf.contents(self._elf.section_at(index))
        self._unread_bytes -= len(code)
        if self._unread_bytes < 0:
            raise FormatError("its kernels overlap")
        if self.sm.major >= 7:
            return sass.classify(code, self.sm, lambda: self._callees(index))
        if self.sm.major >= 5:
            return sass_maxwell.classify(code, lambda: self._callees(index))
        return Body.UNDECODED

    def static_shared_bytes(self, kernel: str) -> int:
        size = sum(
            section.size
            for section in self._attached.get(self._code_sections[kernel], ())
            if section.name.startswith(".nv.shared.")
        )
        reserved = _RESERVED_SHARED_BYTES if self.sm >= _FIRST_SM_WITH_RESERVE else 0
        return max(size - reserved, 0)

    def launch_needs(self, kernel: str) -> tuple[int, int] | None:
        """The threads of its largest block, and each one's registers. None without bounds."""
        for section in self._attached.get(self._code_sections[kernel], ()):
            for key, value in self._records(section) if section.type == _SHT_INFO else ():
                if key in (_INFO_MAX_THREADS, _INFO_EXACT_THREADS) and kernel in self._registers:
                    shape = unpack(_BLOCK_SHAPE, value, 0, "a launch bound")
                    return math.prod(shape), self._registers[kernel]
        return None

    @cached_property
    def _registers(self) -> dict[str, int]:
        symbols, section = self._elf.symbols, self._elf.section(".nv.info")
        rows = (
            unpack(_SYMBOL_AND_COUNT, value, 0, "a register count")
            for key, value in (self._records(section) if section else ())
            if key == _INFO_REGISTERS
        )
        return {symbols[index].name: count for index, count in rows if index < len(symbols)}

    @cached_property
    def _attached(self) -> dict[int, list[Section]]:
        """For each code section, its attributes, relocations and shared memory."""
        attached: dict[int, list[Section]] = {}
        for section in self._elf.sections:
            attached.setdefault(section.info, []).append(section)
        return attached

    def _callees(self, code_index: int) -> set[str]:
        """Externs are listed among the attributes; other functions are reached by relocations."""
        indices: set[int] = set()
        for section in self._attached.get(code_index, ()):
            if layout := _RELOCATED_SYMBOL.get(section.type):
                tables = [self._elf.contents(section)]
            elif section.type == _SHT_INFO:
                layout = _SYMBOL_INDEX
                tables = [value for key, value in self._records(section) if key == _INFO_EXTERNS]
            else:
                continue
            for table in tables:
                indices.update(row[0] for row in unpack_table(layout, table, 0, len(table), "it"))
        symbols = self._elf.symbols
        return {
            symbol.name
            for symbol in (symbols[index] for index in indices if index < len(symbols))
            if symbol.type == STT_FUNC and symbol.section != code_index
        }

    def _records(self, section: Section) -> Iterator[tuple[int, bytes]]:
        table, at = self._elf.contents(section), 0
        while at < len(table):
            form, attribute, size = unpack(_RECORD, table, at, "an attribute")
            at += _RECORD.size
            if form == _FORMAT_SIZED:
                yield attribute, take(table, at, size, "an attribute")
                at += size
            else:
                yield attribute, table[at - 2 : at]
