"""Rewrites one library with fewer images: its fatbins move together, and their pointers follow."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from struct import Struct

from archwheel.binary import elf as formats
from archwheel.binary.buffer import FormatError, unpack_table
from archwheel.binary.elf import Elf, Section
from archwheel.binary.fatbin import Entry, Fatbin, header_for
from archwheel.slicing.layout import (
    Edit,
    Piece,
    aligned,
    extent_of,
    overwrite,
    shorten_sections,
    zeros,
)
from archwheel.slicing.mapped import pieces_of

# The record that a unit hands to the CUDA runtime: this, a version, then its fatbin's address.
_WRAPPER_MAGIC, _POINTER_IN_WRAPPER = b"\xb1\x43\x62\x46", 8
_FATBIN_ALIGNMENT = 8
_U64 = Struct("<Q")
_RELA_BYTES, _ADDEND_AT = 24, 16
_SYMBOL_PLACE, _VALUE_AT = Struct("<6xHQ8x"), 8


def movable_fatbins(elf: Elf, fatbins: Sequence[Fatbin]) -> dict[Fatbin, list[int]]:
    """Those that only the CUDA runtime's wrappers lead to, each with its pointers' addresses.

    Code that finds a fatbin any other way may hold its address or its size where we cannot see it.
    """
    if elf.type != formats.ET_DYN:
        return {}
    places = {each: _addresses(elf, each) for each in fatbins if not each.embedded}
    if not places:
        return {}
    reach = range(min(each.start for each in places.values()), max(e.stop for e in places.values()))
    wrappers: dict[int, list[int]] = {}
    others = {each.value for each in elf.dynamic_symbols if each.defined and each.value in reach}
    for row in elf.dynamic_relocations:
        if row.type == formats.R_RELATIVE[elf.machine] and row.addend in reach:
            record = elf.offset_of(row.offset - _POINTER_IN_WRAPPER, 2 * _U64.size)
            if record is not None and elf.data[record : record + 4] == _WRAPPER_MAGIC:
                wrappers.setdefault(row.addend, []).append(row.offset)
            else:
                others.add(row.addend)
    return {
        fatbin: wrappers[place.start]
        for fatbin, place in places.items()
        if place.start in wrappers and not any(address in place for address in others)
    }


def rewritten(
    data: mmap.mmap, fatbins: Sequence[Fatbin], kept: Mapping[Fatbin, Sequence[Entry]]
) -> Iterator[bytes]:
    """The new file. `kept` has what remains of each movable fatbin; the others stay in place."""
    elf = Elf(data)
    edits, sizes = [], {}
    moves: dict[int, int] = {}
    for index in sorted({_section_index(elf, fatbin) for fatbin in kept}):
        section = elf.sections[index]
        inside = [fatbin for fatbin in fatbins if fatbin.offset in extent_of(section)]
        pieces, offsets = _pack_section(section, inside, kept)
        edits.append(overwrite(section.offset, *pieces))
        sizes[index] = len(edits[-1].extent)
        shift = section.address - section.offset
        moves |= {old + shift: new + shift for old, new in offsets.items()}
    layout = shorten_sections(elf, sizes)
    edits += [*layout.edits, *_pointer_edits(elf, moves)]
    edits += _symbol_edits(elf, layout.sections, moves)
    for piece in _apply(edits, len(data)):
        yield from pieces_of(data, piece) if isinstance(piece, range) else [piece]


def _section_index(elf: Elf, fatbin: Fatbin) -> int:
    return next(
        index
        for index, section in enumerate(elf.sections)
        if section.flags & formats.SHF_ALLOC and fatbin.offset in extent_of(section)
    )


def _addresses(elf: Elf, fatbin: Fatbin) -> range:
    section = elf.sections[_section_index(elf, fatbin)]
    start = fatbin.offset - section.offset + section.address
    return range(start, start + fatbin.size)


def _pack_section(
    section: Section, fatbins: Sequence[Fatbin], kept: Mapping[Fatbin, Sequence[Entry]]
) -> tuple[list[Piece], dict[int, int]]:
    """The section's new contents, and each fatbin's new offset by its old one."""
    pieces: list[Piece] = []
    offsets, end = {}, section.offset
    for fatbin in fatbins:
        contents: list[Piece] = [range(fatbin.offset, fatbin.offset + fatbin.size)]
        start = fatbin.offset
        if fatbin in kept:
            contents = [header_for(kept[fatbin]), *(entry.extent for entry in kept[fatbin])]
            start = min(aligned(end, _FATBIN_ALIGNMENT), start)
        pieces += [*zeros(start - end), *contents]
        offsets[fatbin.offset], end = start, start + sum(map(len, contents))
    return pieces, offsets


def _pointer_edits(elf: Elf, moves: Mapping[int, int]) -> Iterator[Edit]:
    """A linker may put the address in the relocation, in the pointer (RELR), or in both."""
    relative = formats.R_RELATIVE[elf.machine]
    for table in elf.sections_of_type(formats.SHT_RELA):
        rows = elf.relocations(table) if table.flags & formats.SHF_ALLOC else []
        for number, row in enumerate(rows):
            if row.type == relative and row.addend in moves:
                at = table.offset + number * _RELA_BYTES + _ADDEND_AT
                yield overwrite(at, _U64.pack(moves[row.addend]))
    for row in elf.dynamic_relocations:
        if row.type == relative and row.addend in moves:
            slot = elf.offset_of(row.offset, _U64.size)
            if slot is not None and _U64.unpack_from(elf.data, slot) == (row.addend,):
                yield overwrite(slot, _U64.pack(moves[row.addend]))


def _symbol_edits(
    elf: Elf, sections: Sequence[Section], moves: Mapping[int, int]
) -> Iterator[Edit]:
    """For debuggers and strip: nothing that runs reads `.symtab`."""
    changed = {
        index: new.address - old.address
        for index, (old, new) in enumerate(zip(elf.sections, sections, strict=True))
        if old != new
    }
    for table in elf.sections_of_type(formats.SHT_SYMTAB)[:1]:
        # Not `elf.symbols`: in an unstripped library their names take hundreds of megabytes.
        rows = unpack_table(_SYMBOL_PLACE, elf.data, table.offset, table.size, "the symbol table")
        for number, (section, value) in enumerate(rows):
            if section in changed:
                at = table.offset + number * _SYMBOL_PLACE.size + _VALUE_AT
                yield overwrite(at, _U64.pack(moves.get(value, value + changed[section]) % 2**64))


def _apply(edits: Sequence[Edit], file_size: int) -> Iterator[Piece]:
    done = 0
    for extent, pieces in sorted(edits, key=lambda edit: (edit.extent.start, edit.extent.stop)):
        if extent.start < done or extent.stop > file_size:
            raise FormatError("its tables overlap each other or its device code")
        yield range(done, extent.start)
        yield from pieces
        done = extent.stop
    yield range(done, file_size)
