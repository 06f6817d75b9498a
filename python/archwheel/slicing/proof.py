"""Reads a rewritten library as the loader would, and compares it with the original.

It shares no code with the rewriting, and is not told what was meant to change.
"""

import mmap
from collections.abc import Collection, Iterator
from itertools import zip_longest

from archwheel.arch.sm import Sm
from archwheel.binary import elf as formats
from archwheel.binary.buffer import FormatError
from archwheel.binary.elf import Elf, Section
from archwheel.binary.fatbin import (
    LINKED_SECTION,
    RELOCATABLE_SECTION,
    Fatbin,
    find_fatbins,
    read_fatbin,
)
from archwheel.slicing.mapped import pieces_of
from archwheel.verify.keep import loaded_images

_POINTER_BYTES = 8
_TABLES = formats.SHT_RELA, formats.SHT_DYNAMIC, formats.SHT_NOBITS


def differences(
    before: mmap.mmap, after: mmap.mmap, targets: Collection[Sm], *, may_empty: bool = False
) -> Iterator[str]:
    """With `may_empty`, a fatbin may be left with no image for a target, but not with another."""
    try:
        yield from _Comparison(before, after, targets, may_empty).run()
    except FormatError as error:
        yield f"it cannot be read: {error}"


class _Comparison:
    def __init__(
        self, before: mmap.mmap, after: mmap.mmap, targets: Collection[Sm], may_empty: bool
    ) -> None:
        self._before, self._after = before, after
        self._old, self._new = Elf(before), Elf(after)
        self._targets, self._may_empty = targets, may_empty
        self._pointers: set[int] = set()

    def run(self) -> Iterator[str]:
        old, new = self._old, self._new
        if len(old.sections) != len(new.sections):
            yield "it has other sections"
            return
        yield from self._segments()
        yield from self._device_code()
        pairs = list(zip(old.sections, new.sections, strict=True))
        moved = {first.address: second.address for first, second in pairs}
        for (tag, value), (new_tag, new_value) in zip_longest(
            old.dynamic, new.dynamic, fillvalue=(-1, -1)
        ):
            is_address = tag in formats.TABLE_TAGS
            if (new_tag, new_value) != (tag, moved.get(value, value) if is_address else value):
                yield f"its dynamic entry {tag:#x} differs"
        for first, second in pairs:
            if first.flags & formats.SHF_ALLOC and not self._same_section(first, second):
                yield f"its section {first.name} differs"

    def _segments(self) -> Iterator[str]:
        loaded = [each for each in self._new.segments if each.type == formats.PT_LOAD]
        for each in loaded:
            if (each.address - each.offset) % max(each.alignment, 1):
                yield f"its segment at {each.address:#x} is not aligned"
            if each.offset + each.file_size > len(self._after):
                yield f"its segment at {each.address:#x} lies past its end"

    def _device_code(self) -> Iterator[str]:
        """A fatbin is looked for wherever a pointer to it now leads, else at its old address."""
        old, new = self._old, self._new
        unseen = {each.offset: each for each in find_fatbins(old) if not each.embedded}
        fatbins = dict(unseen)
        if len(old.dynamic_relocations) != len(new.dynamic_relocations):
            yield "it has other relocations"
        for row, new_row in zip(old.dynamic_relocations, new.dynamic_relocations, strict=False):
            is_relative = row.type == formats.R_RELATIVE[old.machine]
            fatbin = fatbins.get(old.offset_of(row.addend) or -1) if is_relative else None
            if fatbin and new_row == row._replace(addend=new_row.addend):
                unseen.pop(fatbin.offset, None)
                self._pointers.add(row.offset)
                yield from self._images(fatbin, new_row.addend)
            elif new_row != row:
                yield f"its relocation at {row.offset:#x} differs"
        for segment in (each for each in old.segments if each.type == formats.PT_LOAD):
            for fatbin in unseen.values():
                if 0 <= (distance := fatbin.offset - segment.offset) < segment.file_size:
                    yield from self._images(fatbin, segment.address + distance)

    def _images(self, old: Fatbin, address: int) -> Iterator[str]:
        where = f"the fatbin at {old.offset:#x}"
        offset = self._new.offset_of(address)
        new = None if offset is None else read_fatbin(self._after, offset, len(self._after))
        if new is None or self._new.offset_of(address, new.size) is None:
            yield f"{where} is not loaded"
            return
        images = [{each.image for each in it.entries if not each.opaque} for it in (old, new)]
        for target in self._targets:
            first, second = (loaded_images(each, target) for each in images)
            if first != second and (second or not self._may_empty):
                yield f"{target} takes another image from {where}"
        remaining = [each for each in old.entries if each.opaque or each.image in images[1]]
        for entry, new_entry in zip_longest(remaining, new.entries):
            if not (entry and new_entry and self._same(entry.extent, new_entry.extent)):
                yield f"an image of {where} has other bytes"

    def _same_section(self, old: Section, new: Section) -> bool:
        if _access(self._old, old) != _access(self._new, new):
            return False
        start = self._new.offset_of(new.address, new.size)
        if old.type == formats.SHT_NOBITS or not old.size:
            return (old.address, old.size) == (new.address, new.size)
        if start != new.offset:
            return False
        if old.type in _TABLES or old.name in (LINKED_SECTION, RELOCATABLE_SECTION):
            return old.address == new.address
        inside = sorted(
            at - old.address for at in self._pointers if 0 <= at - old.address < old.size
        )
        starts = [0, *(at + _POINTER_BYTES for at in inside)]
        return old.size == new.size and all(
            self._same(range(old.offset + at, old.offset + end), range(start + at, start + end))
            for at, end in zip(starts, [*inside, old.size], strict=True)
        )

    def _same(self, old: range, new: range) -> bool:
        pairs = zip_longest(pieces_of(self._before, old), pieces_of(self._after, new))
        return all(first == second for first, second in pairs)


def _access(elf: Elf, section: Section) -> int:
    """Whether what the section needs, to be written or run, is what its segment allows."""
    needs = formats.PF_W if section.flags & formats.SHF_WRITE else 0
    needs |= formats.PF_X if section.flags & formats.SHF_EXECINSTR else 0
    for each in elf.segments:
        if each.type == formats.PT_LOAD and 0 <= section.address - each.address < each.memory_size:
            return each.flags & needs
    return 0
