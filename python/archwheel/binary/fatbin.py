"""Fatbins: one per translation unit, each holding that unit's image for every architecture."""

from collections.abc import Collection, Iterable, Iterator
from struct import Struct
from typing import NamedTuple

import lz4.block
import zstandard

from archwheel.arch.image import Image
from archwheel.arch.sm import Sm
from archwheel.binary import limits
from archwheel.binary.buffer import Buffer, FormatError, check_range, passed, search, unpack
from archwheel.binary.cubin import Cubin
from archwheel.binary.elf import SHF_ALLOC, SHF_EXECINSTR, SHT_NOBITS, Elf
from archwheel.binary.ptx import Ptx

MAGIC = b"\x50\xed\x55\xba\x01\x00"
LINKED_SECTION = ".nv_fatbin"
RELOCATABLE_SECTION = "__nv_relfatbin"

_CONTAINER = Struct("<6sHQ")
_ENTRY = Struct("<H2xIQI4xHHI8xQ8xQ")
_KIND_PTX, _KIND_CUBIN = 1, 2
_FLAG_LZ4, _FLAG_ZSTD = 0x2000, 0x8000
_FLAG_SPECIFIC, _FLAG_FAMILY = 0x100000, 0x200000
_LZ4_BEST_RATIO = 255


class Entry(NamedTuple):
    """One image. `opaque` marks a kind that is neither a cubin nor PTX, such as LTO-IR."""

    image: Image
    opaque: bool
    version: tuple[int, int]
    compression: str | None
    offset: int
    stored_size: int
    size: int
    # Where it lies in the file, with its header and padding.
    extent: range = range(0)

    def open(self, data: Buffer) -> Cubin | Ptx:
        if self.image.ptx:
            return Ptx(self.payload(data))
        if self.compression is None:
            return Cubin(data, self.offset, self.offset + self.size)
        return Cubin(self.payload(data))

    def payload(self, data: Buffer) -> bytes:
        stored = data[self.offset : self.offset + self.stored_size]
        try:
            if self.compression == "zstd":
                # Not `decompress`, which allocates whatever size the frame itself claims.
                payload = zstandard.ZstdDecompressor().stream_reader(stored).read(self.size + 1)
            elif self.compression == "lz4":
                size = min(self.size, len(stored) * _LZ4_BEST_RATIO)
                payload = lz4.block.decompress(stored, uncompressed_size=size)
            else:
                return stored
        except (zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
            raise FormatError(f"its {self.compression} data is corrupt") from error
        if len(payload) != self.size:
            raise FormatError(f"its {self.compression} data has the wrong length")
        return payload


class Fatbin(NamedTuple):
    """`relocatable` ones are the inputs of a device link (-rdc), kept beside its result."""

    offset: int
    size: int
    relocatable: bool
    entries: tuple[Entry, ...]
    # In a plain array, where the library's own code finds it and may know its size.
    embedded: bool = False

    @property
    def unpacked_size(self) -> int:
        return sum(entry.size for entry in self.entries)


def read_fatbin(data: Buffer, offset: int, end: int, relocatable: bool = False) -> Fatbin:
    """The fatbin at `offset`, which must lie before `end`."""
    passed(data, offset)
    where = f"the fatbin at {offset:#x}"
    magic, header_size, entries_size = unpack(_CONTAINER, data, offset, where)
    at, stop = offset + header_size, offset + header_size + entries_size
    if magic != MAGIC or header_size < _CONTAINER.size or stop > min(end, len(data)):
        raise FormatError(f"{where} has a corrupt header")
    entries: list[Entry] = []
    while at < stop:
        entries.append(entry := _read_entry(data, at, stop, where))
        at = entry.extent.stop
        _check_image_count(len(entries))
    return Fatbin(offset, stop - offset, relocatable, tuple(entries))


def find_fatbins(elf: Elf) -> list[Fatbin]:
    """Every fatbin of a host file, in file order."""
    sections = [
        (section.name, section.offset, section.size)
        for section in elf.sections
        if section.flags & (SHF_ALLOC | SHF_EXECINSTR) == SHF_ALLOC and section.type != SHT_NOBITS
    ]
    return fatbins_in_sections(elf.data, sections if elf.sections else [("", 0, len(elf.data))])


def fatbins_in_sections(data: Buffer, sections: Iterable[tuple[str, int, int]]) -> list[Fatbin]:
    """`sections` has the name, offset and size of each that holds data."""
    return _within_limits(_fatbins_of(data, sections))


def fatbins_of_file(data: bytes) -> list[Fatbin]:
    """A `.fatbin` file's, or a `.cubin` file as a fatbin with one image."""
    if data.startswith(MAGIC):
        return _within_limits(_fatbins_in_sequence(data, 0, len(data)))
    entry = Entry(Cubin(data).image, False, (0, 0), None, 0, len(data), len(data))
    return [Fatbin(0, len(data), False, (entry,))]


def keep_images(data: Buffer, fatbin: Fatbin, images: Collection[Image]) -> bytes:
    """The bytes of `fatbin` without its other images."""
    kept = [entry for entry in fatbin.entries if entry.image in images]
    return header_for(kept) + b"".join(data[each.extent.start : each.extent.stop] for each in kept)


def header_for(entries: Iterable[Entry]) -> bytes:
    """With the extents of `entries` after it, this is a fatbin."""
    return _CONTAINER.pack(MAGIC, _CONTAINER.size, sum(len(entry.extent) for entry in entries))


def _fatbins_in_sequence(
    data: Buffer, start: int, end: int, relocatable: bool = False
) -> Iterator[Fatbin]:
    """Fatbins with nothing but padding between them, as in their section or a `.fatbin` file."""
    while start < end:
        found = data.find(MAGIC, start, end)
        if data[start : end if found < 0 else found].strip(b"\0"):
            raise FormatError(f"the fatbin after {start:#x} has a corrupt header")
        if found < 0:
            return
        fatbin = read_fatbin(data, found, end, relocatable)
        yield fatbin
        start = found + fatbin.size


def _within_limits(fatbins: Iterator[Fatbin]) -> list[Fatbin]:
    accepted, images, size = [], 0, 0
    for fatbin in fatbins:
        accepted.append(fatbin)
        images += max(len(fatbin.entries), 1)
        _check_image_count(images)
        for entry in fatbin.entries:
            size += entry.size
            if entry.size > limits.MAX_IMAGE_BYTES:
                raise FormatError(
                    f"an {entry.image} image unpacks to {entry.size:,} bytes, "
                    f"past the limit of {limits.MAX_IMAGE_BYTES:,}"
                )
        if size > limits.MAX_IMAGE_BYTES_PER_LIBRARY:
            raise FormatError(
                f"its images unpack past the limit of {limits.MAX_IMAGE_BYTES_PER_LIBRARY:,} bytes"
            )
    return accepted


def _check_image_count(count: int) -> None:
    if count > limits.MAX_IMAGES_PER_LIBRARY:
        raise FormatError(f"it has more than the limit of {limits.MAX_IMAGES_PER_LIBRARY:,} images")


def _read_entry(data: Buffer, at: int, stop: int, where: str) -> Entry:
    kind, header_size, padded_size, packed_size, minor, major, number, flags, size = unpack(
        _ENTRY, data, at, where
    )
    following = at + header_size + padded_size
    compression = "zstd" if flags & _FLAG_ZSTD else "lz4" if flags & _FLAG_LZ4 else None
    if compression is None:
        packed_size = size = padded_size
    if header_size < _ENTRY.size or following > stop or packed_size > padded_size:
        raise FormatError(f"{where} has a corrupt entry")
    suffix = "a" if flags & _FLAG_SPECIFIC else "f" if flags & _FLAG_FAMILY else ""
    image = Image(Sm.from_number(number), suffix, ptx=kind != _KIND_CUBIN)
    opaque = kind not in (_KIND_PTX, _KIND_CUBIN)
    place = at + header_size, packed_size, size, range(at, following)
    return Entry(image, opaque, (major, minor), compression, *place)


def _fatbins_of(data: Buffer, sections: Iterable[tuple[str, int, int]]) -> Iterator[Fatbin]:
    done = 0
    for name, offset, size in sorted(sections, key=lambda section: section[1]):
        check_range(data, offset, size, f"section {name}")
        start, end = max(offset, done), offset + size
        done = max(done, end)
        if name in (LINKED_SECTION, RELOCATABLE_SECTION):
            yield from _fatbins_in_sequence(data, start, end, name == RELOCATABLE_SECTION)
        else:
            yield from _fatbins_among_data(data, start, end)


def _fatbins_among_data(data: Buffer, start: int, end: int) -> Iterator[Fatbin]:
    """Some libraries embed fatbins as plain arrays. There, the magic alone may be chance."""
    false_starts = 0
    while (found := search(data, MAGIC, start, end)) >= 0:
        try:
            fatbin = read_fatbin(data, found, end)
        except FormatError:
            false_starts += 1
            if false_starts > limits.MAX_FALSE_FATBINS:
                raise
            start = found + len(MAGIC)
        else:
            if fatbin.entries:
                yield fatbin._replace(embedded=True)
            start = found + fatbin.size
