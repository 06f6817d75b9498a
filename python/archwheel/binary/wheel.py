"""Wheels. `zipfile` lists them; ISA-L inflates them, about three times faster than zlib."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from struct import Struct
from struct import error as StructError
from typing import NamedTuple

from isal import isal_zlib

from archwheel.binary import limits
from archwheel.binary.buffer import FormatError, unpack

MAGIC = b"PK"

_LOCAL_HEADER, _LOCAL_MAGIC = Struct("<4s22xHH"), b"PK\x03\x04"
_END_RECORDS = {b"PK\x05\x06": Struct("<10xHI"), b"PK\x06\x06": Struct("<32xQQ")}
_SEE_WIDE_RECORD = 0xFFFFFFFF
_LONGEST_TAIL = (1 << 16) + 100
_FLAG_ENCRYPTED = 1
_RAW_DEFLATE = -15
# Small enough that each piece is still in the CPU's cache when it is checked and written.
_PIECE_BYTES = 1 << 18


class WheelEntry(NamedTuple):
    wheel: Path
    name: str
    header_offset: int
    deflated: bool
    stored_size: int
    size: int
    crc: int
    mode: int = 0  # as `stat` gives it; 0 if the wheel does not say

    def head(self, count: int) -> bytes:
        """Up to `count` bytes from its start, without the cost of reading the rest."""
        head = b""
        for piece in self._inflate(max(count, 1024)):
            head += piece
            if len(head) >= count:
                break
        return head[:count]

    def pieces(self) -> Iterator[bytes]:
        """All of it, checked against the wheel's directory."""
        crc = size = 0
        for piece in self._inflate(_PIECE_BYTES):
            size += len(piece)
            if size > self.size:
                raise FormatError("it unpacks to more than the wheel's directory says")
            crc = isal_zlib.crc32(piece, crc)
            yield piece
        if (size, crc) != (self.size, self.crc):
            raise FormatError("its checksum is wrong, so the wheel is corrupt")

    def _inflate(self, piece_bytes: int) -> Iterator[bytes]:
        if not self.deflated:
            yield from self.stored(piece_bytes)
            return
        inflater = isal_zlib.decompressobj(_RAW_DEFLATE)
        try:
            for stored in self.stored(piece_bytes):
                while not inflater.eof and (piece := inflater.decompress(stored, 4 * piece_bytes)):
                    yield piece
                    stored = inflater.unconsumed_tail
                if inflater.eof:
                    return
        except isal_zlib.error as error:  # type: ignore[misc]  # its stub calls it an instance
            raise FormatError("its compressed data is corrupt") from error

    def stored(self, piece_bytes: int = _PIECE_BYTES) -> Iterator[bytes]:
        """As it lies in the wheel, still compressed and unchecked."""
        with self.wheel.open("rb", buffering=0) as file:
            file.seek(self.header_offset)
            header = file.read(_LOCAL_HEADER.size)
            magic, name_size, extra_size = unpack(_LOCAL_HEADER, header, 0, "its header")
            if magic != _LOCAL_MAGIC:
                raise FormatError("its header is corrupt")
            file.seek(name_size + extra_size, os.SEEK_CUR)
            left = self.stored_size
            while left and (piece := file.read(min(left, piece_bytes))):
                left -= len(piece)
                yield piece


def wheel_entries(wheel: Path) -> list[WheelEntry]:
    """Its files. Of two with one name the last counts, as it does for an installer."""
    _check_directory(wheel)
    try:
        with zipfile.ZipFile(wheel) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, StructError, OSError) as error:
        raise FormatError(f"it is truncated or corrupt ({error})") from error
    check_limit(len(listed), limits.MAX_WHEEL_ENTRIES, "it has {} entries")
    unpacked = sum(info.file_size for info in listed)
    check_limit(unpacked, limits.MAX_WHEEL_BYTES, "it unpacks to {} bytes")
    wheel_size = wheel.stat().st_size
    files = {info.filename: info for info in listed if not info.filename.endswith("/")}
    return [_entry(wheel, wheel_size, info) for info in files.values()]


def _entry(wheel: Path, wheel_size: int, info: zipfile.ZipInfo) -> WheelEntry:
    check_limit(info.file_size, limits.MAX_FILE_BYTES, "one of its files unpacks to {} bytes")
    if info.flag_bits & _FLAG_ENCRYPTED:
        raise FormatError("it is encrypted")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError("it is compressed by a method other than deflate")
    if not 0 <= info.header_offset <= wheel_size - info.compress_size:
        raise FormatError("it is truncated or corrupt (a file lies outside it)")
    deflated = info.compress_type == zipfile.ZIP_DEFLATED
    sizes = info.compress_size, info.file_size
    mode = info.external_attr >> 16
    return WheelEntry(wheel, info.filename, info.header_offset, deflated, *sizes, info.CRC, mode)


def _check_directory(wheel: Path) -> None:
    """`zipfile` loads every entry before it can be asked how many there are."""
    with wheel.open("rb") as file:
        file.seek(max(wheel.stat().st_size - _LONGEST_TAIL, 0))
        tail = file.read()
    at = len(tail)
    for magic, layout in _END_RECORDS.items():
        # The wide record, if there is one, lies just before the narrow one.
        at = tail.rfind(magic, 0 if at == len(tail) else max(at - 100, 0), at)
        if not 0 <= at <= len(tail) - layout.size:
            return
        count, size = layout.unpack_from(tail, at)
        check_limit(count, limits.MAX_WHEEL_ENTRIES, "it has {} entries")
        if size != _SEE_WIDE_RECORD:
            check_limit(size, limits.MAX_WHEEL_DIRECTORY_BYTES, "its directory takes {} bytes")


def check_limit(value: int, limit: int, what: str) -> None:
    if value > limit:
        raise FormatError(f"{what.format(f'{value:,}')}, past the limit of {limit:,}")
