"""Takes the unused ends of sections out of a library's file, while no address changes.

A segment is split in two around each hole, which takes one more row in the segment table. The
table grows where it is, as strip and patchelf expect, and the tables after it move into a hole.
"""

from collections.abc import Iterator, Mapping, Sequence
from struct import Struct
from typing import NamedTuple

from archwheel.binary import elf as formats
from archwheel.binary.buffer import FormatError
from archwheel.binary.elf import PT_LOAD, PT_PHDR, SHT_NOBITS, Elf, Section, Segment

# Bytes to write, or the range of the original file to copy.
Piece = bytes | range

# The largest page that a Linux kernel for the CPU may use.
_PAGE_BYTES = {formats.EM_X86_64: 4 << 10, formats.EM_AARCH64: 64 << 10}
# patchelf adds rows, and sees what they would overwrite only if the sections are in file order.
_SPARE_ROWS = 4
_ADDRESS_SPACE = 1 << 63
# Only the dynamic section and the segment table lead to these.
_MOVABLE_TYPES = formats.TABLE_TYPES | {formats.SHT_NOTE}

_SEGMENT = Struct("<IIQQQQQQ")
_SECTION_PLACE = Struct("<QQQ")
_U16, _U64 = Struct("<H"), Struct("<Q")
_SECTION_BYTES, _SECTION_PLACE_AT = 64, 16
_DYNAMIC_BYTES, _DYNAMIC_VALUE_AT = 16, 8
_SECTION_TABLE_AT, _SEGMENT_COUNT_AT = 40, 56


class Edit(NamedTuple):
    """Puts `pieces` in the place of `extent` of the original file."""

    extent: range
    pieces: Sequence[Piece]


class Layout(NamedTuple):
    edits: list[Edit]
    # With their new addresses and sizes.
    sections: list[Section]


def overwrite(offset: int, *pieces: Piece) -> Edit:
    return Edit(range(offset, offset + sum(map(len, pieces))), pieces)


def shorten_sections(elf: Elf, sizes: Mapping[int, int]) -> Layout:
    """`sizes` has the new size by section index. The caller fills each up to that size."""
    loaded = [each for each in elf.segments if each.type == PT_LOAD]
    extents = filter(None, [*map(extent_of, loaded), *map(extent_of, elf.sections)])
    if any(each.stop > len(elf.data) for each in extents) or not all(
        each.file_size <= each.memory_size < _ADDRESS_SPACE - each.address for each in loaded
    ):
        raise FormatError("its table of segments or of sections is corrupt")
    return _Shortener(elf, sizes).run()


def aligned(value: int, alignment: int) -> int:
    return value + -value % alignment


def extent_of(part: Section | Segment) -> range:
    if isinstance(part, Segment):
        return range(part.offset, part.offset + part.file_size)
    return range(part.offset, part.offset + (0 if part.type == SHT_NOBITS else part.size))


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _within(inner: range, outer: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


class _Shortener:
    """All offsets are those of the original file, until `_new_offset` turns them."""

    def __init__(self, elf: Elf, sizes: Mapping[int, int]) -> None:
        self._elf = elf
        self._sections, self._segments = list(elf.sections), list(elf.segments)
        self._edits: list[Edit] = []
        self._dropped: list[range] = []
        loaded = (each.alignment for each in elf.sections if each.flags & formats.SHF_ALLOC)
        self._page = max(_PAGE_BYTES[elf.machine], *loaded)
        self._holes: list[range] = []
        for index, size in sizes.items():
            old = extent_of(elf.sections[index])
            self._holes.append(old[size:] if size < len(old) else range(old.stop, old.stop))
            self._sections[index] = elf.sections[index]._replace(size=size)
        self._holes.sort(key=len, reverse=True)

    def run(self) -> Layout:
        count = sum(map(self._can_drop, self._holes))
        has_room = count > 0 and self._make_room(count)
        for hole in self._holes:
            pages = len(hole) // self._page if has_room and self._can_drop(hole) else 0
            left = len(hole) - pages * self._page
            self._edits.append(Edit(hole, list(zeros(left))))
            if pages:
                self._dropped.append(hole[left:])
                self._split_segment(hole)
        self._write_tables()
        return Layout(self._edits, self._sections)

    def _can_drop(self, hole: range) -> bool:
        around = [each for each in self._segments if _overlap(extent_of(each), hole)]
        return (
            len(hole) >= self._page
            and [each.type for each in around] == [PT_LOAD]
            and _within(hole, extent_of(around[0]))
        )

    def _segment_table(self, rows: int) -> range:
        start = self._elf.segment_table_offset
        return range(start, start + rows * _SEGMENT.size)

    def _make_room(self, new_rows: int) -> bool:
        """Clears the bytes after the segment table, if what is there can move."""
        rows = len(self._segments)
        table, grown = self._segment_table(rows), self._segment_table(rows + new_rows)
        holders = [extent_of(each) for each in self._segments if each.type == PT_LOAD]
        holders = [each for each in holders if _overlap(each, table)]
        if not all(_within(grown, each) for each in [*holders, range(len(self._elf.data))]):
            return False
        wanted = self._segment_table(rows + new_rows + _SPARE_ROWS)[len(table) :]
        if not (block := self._block_around(wanted)):
            return True
        moving = [each for each in self._sections if _overlap(extent_of(each), block)]
        if not all(each.type in _MOVABLE_TYPES or each.name == ".interp" for each in moving):
            return False
        hole = self._holes[0]
        alignment = max([1, *(each.alignment for each in moving)])
        padding = (block.start - hole.start) % alignment
        if not self._can_drop(hole[padding + len(block) :]):
            return False
        self._edits.append(overwrite(hole.start, bytes(padding), block))
        self._holes[0] = hole[padding + len(block) :]
        self._move(block, hole.start + padding)
        return True

    def _block_around(self, wanted: range) -> range:
        """The sections there, and all that share a segment such as PT_NOTE with them."""
        described = [each for each in self._segments if each.type not in (PT_LOAD, PT_PHDR)]
        extents = [*map(extent_of, self._sections), *map(extent_of, described)]
        block, reach = range(0), wanted
        while inside := [each for each in extents if _overlap(each, reach)]:
            reach = range(min(each.start for each in inside), max(each.stop for each in inside))
            if reach == block:
                break
            block = reach
        return block

    def _move(self, block: range, offset: int) -> None:
        home = next(
            each for each in self._segments if each.type == PT_LOAD and offset in extent_of(each)
        )
        addresses: dict[int, int] = {}

        def place(part: Section | Segment) -> tuple[int, int]:
            at = part.offset - block.start + offset
            addresses[part.address] = at - home.offset + home.address
            return at, addresses[part.address]

        for index, section in enumerate(self._sections):
            if _overlap(extent_of(section), block):
                at, address = place(section)
                self._sections[index] = section._replace(offset=at, address=address)
        for index, segment in enumerate(self._segments):
            if segment.type != PT_LOAD and _overlap(extent_of(segment), block):
                at, address = place(segment)
                self._segments[index] = segment._replace(offset=at, address=address)
        for table in self._elf.sections_of_type(formats.SHT_DYNAMIC)[:1]:
            for row, (tag, value) in enumerate(self._elf.dynamic):
                if tag in formats.TABLE_TAGS and value in addresses:
                    at = table.offset + row * _DYNAMIC_BYTES + _DYNAMIC_VALUE_AT
                    self._edits.append(overwrite(at, _U64.pack(addresses[value])))

    def _split_segment(self, hole: range) -> None:
        index, whole = next(
            (index, each)
            for index, each in enumerate(self._segments)
            if _overlap(extent_of(each), hole)
        )
        size = hole.start - whole.offset
        # strip wants a segment to begin with a section.
        following = (each.offset for each in self._sections if each.offset >= hole.stop)
        skipped = min([extent_of(whole).stop, *following]) - whole.offset
        head = whole._replace(file_size=size, memory_size=size)
        tail = whole._replace(
            offset=whole.offset + skipped,
            address=whole.address + skipped,
            file_size=whole.file_size - skipped,
            memory_size=whole.memory_size - skipped,
        )
        self._segments[index : index + 1] = [head, tail] if tail.memory_size else [head]

    def _new_offset(self, offset: int) -> int:
        return offset - sum(len(each) for each in self._dropped if each.stop <= offset)

    def _write_tables(self) -> None:
        elf, grown = self._elf, self._segment_table(len(self._segments))
        rows = [self._segment_row(each, len(grown)) for each in self._segments]
        self._edits.append(overwrite(grown.start, *rows))
        self._edits.append(overwrite(_SEGMENT_COUNT_AT, _U16.pack(len(rows))))

        start = elf.section_table_offset
        table = bytearray(elf.data[start : start + len(self._sections) * _SECTION_BYTES])
        for index, each in enumerate(self._sections):
            place = each.address, self._new_offset(each.offset), each.size
            _SECTION_PLACE.pack_into(table, index * _SECTION_BYTES + _SECTION_PLACE_AT, *place)
        edit = overwrite(start, bytes(table))
        # Newer versions of patchelf put the two tables back to back.
        if _overlap(edit.extent, self._segment_table(len(rows) + _SPARE_ROWS)):
            end = len(elf.data)
            start = aligned(end, _U64.size)
            edit = Edit(range(end, end), [bytes(start - end), bytes(table)])
        self._edits.append(edit)
        offsets = (_U64.pack(self._new_offset(each)) for each in (grown.start, start))
        self._edits.append(overwrite(_SECTION_TABLE_AT - _U64.size, *offsets))

    def _segment_row(self, segment: Segment, table_bytes: int) -> bytes:
        if segment.type == PT_PHDR:
            segment = segment._replace(file_size=table_bytes, memory_size=table_bytes)
        # Old linkers align to 2 MiB, which whole pages that are dropped do not keep.
        alignment = min(segment.alignment, self._page) if self._dropped else segment.alignment
        place = self._new_offset(segment.offset), segment.address, segment.address
        sizes = segment.file_size, segment.memory_size
        return _SEGMENT.pack(segment.type, segment.flags, *place, *sizes, alignment)


def zeros(count: int) -> Iterator[bytes]:
    """In pieces that share their memory, since a hole that cannot be dropped may be large."""
    piece = bytes(min(count, 1 << 20))
    for start in range(0, count, 1 << 20):
        yield piece[: count - start]
