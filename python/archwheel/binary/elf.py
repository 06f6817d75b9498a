"""64-bit little-endian ELF: host libraries, object files and cubins.

pyelftools parses field by field in Python, far too slowly for the 100,000 cubins and symbols of
one large wheel, so the few tables that matter are unpacked here in bulk. Each is read on first use.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from struct import Struct
from typing import NamedTuple

from archwheel.binary.buffer import (
    Buffer,
    FormatError,
    take,
    text_at,
    unpack,
    unpack_table,
)

MAGIC = b"\x7fELF"
MAGIC_64_LITTLE = MAGIC + b"\x02\x01"

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_X86_64, EM_AARCH64, EM_CUDA = 62, 183, 190
EM_INTELGT, EM_AMDGPU = 205, 224
CPU_NAMES = {EM_X86_64: "x86_64", EM_AARCH64: "aarch64"}
PT_LOAD, PT_DYNAMIC, PT_PHDR, PT_GNU_EH_FRAME = 1, 2, 6, 0x6474E550
PF_X, PF_W = 1, 2
SHT_SYMTAB, SHT_RELA, SHT_DYNAMIC, SHT_NOBITS, SHT_DYNSYM = 2, 4, 6, 8, 11
SHT_NOTE, SHT_SYMTAB_SHNDX, SHT_RELR = 7, 18, 19
SHT_GNU_VERNEED, SHT_GNU_VERSYM = 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
SHN_UNDEF, SHN_XINDEX = 0, 0xFFFF
STT_OBJECT, STT_FUNC, STT_SECTION = 1, 2, 3
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
DT_NEEDED, DT_SONAME, DT_INIT_ARRAY, DT_INIT_ARRAYSZ = 1, 14, 25, 27
# The loader's tables of names, hashes, symbols and versions, and the entries that locate them.
TABLE_TYPES = {3, 5, SHT_DYNSYM, 0x6FFFFFF6, 0x6FFFFFFD, SHT_GNU_VERNEED, SHT_GNU_VERSYM}
TABLE_TAGS = {5, 4, 6, 0x6FFFFEF5, 0x6FFFFFFC, 0x6FFFFFFE, 0x6FFFFFF0}
R_RELATIVE = {EM_X86_64: 8, EM_AARCH64: 1027}

_HEADER = Struct("<7xBB7xHHIQQQIHHHHHH")
_SECTION = Struct("<IIQQQQIIQQ")
_SEGMENT = Struct("<IIQQ8xQQQ")
_SYMBOL = Struct("<IBBHQQ")
_RELA = Struct("<QIIq")
_DYNAMIC = Struct("<qQ")
_VERSION_FILE = Struct("<2xHIII")
_VERSION_NAME = Struct("<6xHII")
_U16, _U32, _U64 = Struct("<H"), Struct("<I"), Struct("<Q")
# Names may share their tails, so together they can exceed their table, but never by this much.
_MAX_NAME_SHARING = 16


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int = 1


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int = 1


class Symbol(NamedTuple):
    name: str
    type: int
    binding: int
    other: int
    section: int
    value: int
    size: int

    @property
    def defined(self) -> bool:
        return self.section != SHN_UNDEF


class Relocation(NamedTuple):
    """`offset` is an address in a linked file, and relative to its section in an object file."""

    offset: int
    type: int
    symbol: int
    addend: int


class VersionNeed(NamedTuple):
    library: str
    version: str


class Elf:
    def __init__(self, data: Buffer, start: int = 0, end: int | None = None) -> None:
        """`start` and `end` pick out a cubin inside a library, which is then read in place."""
        if data[start : start + len(MAGIC_64_LITTLE)] != MAGIC_64_LITTLE:
            raise FormatError("it is not a 64-bit little-endian ELF file")
        header = unpack(_HEADER, data, start, "the ELF header")
        self._start, self._end = start, len(data) if end is None else end
        self.data = data
        self.os_abi: int = header[0]
        self.abi_version: int = header[1]
        self.type: int = header[2]
        self.machine: int = header[3]
        self.version: int = header[4]
        self.flags: int = header[8]
        self.segment_table_offset: int = header[6]
        self.section_table_offset: int = header[7]
        self._segment_count: int = header[11]
        self._section_counts: tuple[int, int] = header[13], header[14]

    @cached_property
    def segments(self) -> list[Segment]:
        offset, count = self.segment_table_offset, self._segment_count
        rows = unpack_table(_SEGMENT, self.data, offset, count * _SEGMENT.size, "the segment table")
        return list(map(Segment._make, rows))

    @cached_property
    def sections(self) -> list[Section]:
        offset, (count, names_index) = self.section_table_offset, self._section_counts
        if offset == 0:
            return []
        # Counts too large for the header's 16 bits are kept in the first row.
        first = next(self._table(_SECTION, offset + self._start, _SECTION.size, "section table"))
        count = count or first[5]
        if names_index == SHN_XINDEX:
            names_index = first[6]
        size = count * _SECTION.size
        rows = list(self._table(_SECTION, offset + self._start, size, "section table"))
        if names_index >= len(rows):
            raise FormatError("the table of section names is missing")
        strings = rows[names_index]
        start = self._start
        names = self._names(start + strings[4], strings[5], [row[0] for row in rows])
        return [
            Section(name, row[1], row[2], row[3], start + row[4], row[5], row[6], row[7], row[8])
            for name, row in zip(names, rows, strict=True)
        ]

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def section_at(self, index: int) -> Section:
        if index >= len(self.sections):
            raise FormatError(f"section {index} is referred to but does not exist")
        return self.sections[index]

    def sections_of_type(self, section_type: int) -> list[Section]:
        return [section for section in self.sections if section.type == section_type]

    def contents(self, section: Section) -> bytes:
        if section.type == SHT_NOBITS:
            return b""
        return self._take(section.offset, section.size, f"section {section.name}")

    def offset_of(self, address: int, size: int = 1) -> int | None:
        """Where `size` bytes at a load address lie in the file, or None if they do not."""
        for segment in self._loaded:
            if segment.address <= address <= segment.address + segment.file_size - size:
                return address - segment.address + segment.offset
        return None

    def read(self, address: int, size: int) -> bytes:
        offset = self.offset_of(address, size)
        if offset is None:
            raise FormatError(f"address {address:#x} is not in the file")
        return take(self.data, offset, size, f"address {address:#x}")

    def string_at(self, address: int, limit: int = 1 << 20) -> str | None:
        """The NUL-terminated string at a load address, or None if there is none."""
        offset = self.offset_of(address)
        if offset is None:
            return None
        try:
            return text_at(self.data, offset, min(offset + limit, len(self.data)))
        except FormatError:
            return None

    @cached_property
    def symbols(self) -> list[Symbol]:
        """`.symtab`, in table order; empty in a stripped file."""
        return self._symbol_table(SHT_SYMTAB)

    @cached_property
    def dynamic_symbols(self) -> list[Symbol]:
        return self._symbol_table(SHT_DYNSYM)

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The (tag, value) entries."""
        return [
            (tag, value)
            for section in self.sections_of_type(SHT_DYNAMIC)[:1]
            for tag, value in self._rows(_DYNAMIC, section)
        ]

    @cached_property
    def needed(self) -> list[str]:
        return self.dynamic_names(DT_NEEDED)

    @cached_property
    def soname(self) -> str | None:
        return next(iter(self.dynamic_names(DT_SONAME)), None)

    @cached_property
    def version_needs(self) -> Mapping[int, VersionNeed]:
        """Versions such as GLIBC_2.28, by the index that `symbol_versions` holds."""
        needs: dict[int, VersionNeed] = {}
        for section in self.sections_of_type(SHT_GNU_VERNEED)[:1]:
            table, names = self.contents(section), self.contents(self.section_at(section.link))
            rows_left, at = len(table) // _VERSION_NAME.size, 0
            for _ in range(section.info):
                count, library, first, following = unpack(_VERSION_FILE, table, at, "a version")
                rows_left -= count + 1
                if rows_left < 0:
                    raise FormatError("the table of symbol versions holds a loop")
                row = at + first
                for _ in range(count):
                    index, name, step = unpack(_VERSION_NAME, table, row, "a version")
                    needs[index] = VersionNeed(
                        text_at(names, library, len(names)), text_at(names, name, len(names))
                    )
                    row += step
                at += following
        return needs

    @cached_property
    def symbol_versions(self) -> list[int]:
        """One index into `version_needs` per dynamic symbol; empty if there are no versions."""
        tables = self.sections_of_type(SHT_GNU_VERSYM)[:1]
        return [index & 0x7FFF for table in tables for (index,) in self._rows(_U16, table)]

    def relocations(self, section: Section) -> list[Relocation]:
        """The rows of an SHT_RELA section. They patch section `section.info`."""
        return list(map(Relocation._make, self._rows(_RELA, section)))

    @cached_property
    def dynamic_relocations(self) -> list[Relocation]:
        """All that the loader applies, PLT slots included, with packed (RELR) rows expanded.

        `symbol` indexes `dynamic_symbols`, and is not checked against its length.
        """
        rows: list[Relocation] = []
        for section in self.sections:
            if section.type == SHT_RELA and section.flags & SHF_ALLOC:
                rows += self.relocations(section)
            elif section.type == SHT_RELR:
                relative = R_RELATIVE.get(self.machine, 0)
                rows += (
                    Relocation(address, relative, 0, _U64.unpack(self.read(address, 8))[0])
                    for address in self._packed_addresses(section)
                )
            if len(rows) > len(self.data) // _U64.size:
                raise FormatError("it lists more relocations than it has room for")
        return rows

    @cached_property
    def _loaded(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == PT_LOAD]

    def _rows(self, layout: Struct, section: Section) -> Iterator[tuple[int, ...]]:
        return self._table(layout, section.offset, section.size, f"section {section.name}")

    def _table(
        self, layout: Struct, offset: int, size: int, what: str
    ) -> Iterator[tuple[int, ...]]:
        return layout.iter_unpack(self._take(offset, size - size % layout.size, what))

    def _take(self, offset: int, size: int, what: str) -> bytes:
        if offset + size > self._end:
            raise FormatError(f"its {what} lies past its end, so it is truncated or corrupt")
        return self.data[offset : offset + size]

    def _names(self, start: int, size: int, offsets: list[int]) -> list[str]:
        table = self._take(start, size, "table of names")
        # Splitting the table at once finds every name that is not the tail of another.
        whole = table.decode().split("\0")[:-1] if table.isascii() else []
        starts = accumulate((len(name) + 1 for name in whole), initial=0)
        names = dict(zip(starts, whole, strict=False))
        allowance = _MAX_NAME_SHARING * size + 256 * len(offsets)
        for offset in set(offsets).difference(names):
            names[offset] = text_at(table, offset, size)
            allowance -= len(names[offset])
            if allowance < 0:
                raise FormatError("its names are far longer than the table that holds them")
        return list(map(names.__getitem__, offsets))

    def _symbol_table(self, section_type: int) -> list[Symbol]:
        table = next(iter(self.sections_of_type(section_type)), None)
        if table is None:
            return []
        rows = list(self._rows(_SYMBOL, table))
        strings = self.section_at(table.link)
        names = self._names(strings.offset, strings.size, [row[0] for row in rows])
        symbols = [
            Symbol(name, info & 0xF, info >> 4, other, section, value, size)
            for name, (_, info, other, section, value, size) in zip(names, rows, strict=True)
        ]
        if section_type == SHT_SYMTAB:
            for wide in self.sections_of_type(SHT_SYMTAB_SHNDX)[:1]:
                for number, (index,) in zip(range(len(rows)), self._rows(_U32, wide), strict=False):
                    if symbols[number].section == SHN_XINDEX:
                        symbols[number] = symbols[number]._replace(section=index)
        return symbols

    def dynamic_names(self, wanted: int) -> list[str]:
        offsets = [value for tag, value in self.dynamic if tag == wanted]
        if not offsets:
            return []
        strings = self.section_at(self.sections_of_type(SHT_DYNAMIC)[0].link)
        return self._names(strings.offset, strings.size, offsets)

    def _packed_addresses(self, section: Section) -> Iterator[int]:
        """An even word is an address; an odd one is a bitmap of the 63 words that follow."""
        address = 0
        for (word,) in self._rows(_U64, section):
            if word & 1 == 0:
                yield word
                address = word + 8
            else:
                yield from (address + 8 * bit for bit in range(63) if word >> (bit + 1) & 1)
                address += 8 * 63
