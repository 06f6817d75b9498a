"""Writes the zip file of a wheel, with the same bytes for the same files.

`zipfile` can neither copy a member that is already compressed nor use zlib-ng, and would take
several times as long.
"""

import base64
import hashlib
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from struct import Struct, pack
from typing import IO, NamedTuple

from zlib_ng import zlib_ng

from archwheel.binary.wheel import WheelEntry

_LEVEL, _RAW_DEFLATE = 6, -15
_PIECE_BYTES = 1 << 20
_STORED, _DEFLATED = 0, 8
_FLAG_UTF8 = 0x800
_FIRST_OF_1980 = 0x21
_PLAIN, _WIDE, _MADE_ON_UNIX = 20, 45, 3 << 8
# A field at its maximum says that the value is in a zip64 record.
_MAX_SIZE, _MAX_COUNT = 0xFFFFFFFF, 0xFFFF

_SHARED_FIELDS = Struct("<HHHHHIIIHH")
_WIDE_END = Struct("<4sQHHIIQQQQ")


class Packed(NamedTuple):
    """One file, ready to be copied into a zip."""

    stored: Callable[[], Iterable[bytes]]
    deflated: bool
    stored_size: int
    size: int
    crc: int
    record_hash: str
    executable: bool


def unchanged(entry: WheelEntry) -> Packed:
    digest = hashlib.sha256()
    for piece in entry.pieces():
        digest.update(piece)
    sizes = entry.stored_size, entry.size
    record_hash = _record_hash(digest.digest())
    return Packed(entry.stored, entry.deflated, *sizes, entry.crc, record_hash, is_program(entry))


def is_program(entry: WheelEntry) -> bool:
    """The one part of a file's mode that installers keep."""
    return stat.S_IFMT(entry.mode) in (0, stat.S_IFREG) and bool(entry.mode & stat.S_IXUSR)


def compressed(pieces: Iterable[bytes], spool: IO[bytes], *, executable: bool = False) -> Packed:
    """The result lies in `spool`, which must stay open until the zip is written."""
    compressor, digest = zlib_ng.compressobj(_LEVEL, wbits=_RAW_DEFLATE), hashlib.sha256()
    start, crc, size = spool.seek(0, 2), 0, 0
    for piece in pieces:
        spool.write(compressor.compress(piece))
        digest.update(piece)
        crc, size = zlib_ng.crc32(piece, crc), size + len(piece)
    spool.write(compressor.flush())
    extent = range(start, spool.tell())
    stored = partial(_read_back, spool, extent)
    return Packed(stored, True, len(extent), size, crc, _record_hash(digest.digest()), executable)


def write_zip(file: IO[bytes], members: Mapping[str, Packed]) -> None:
    directory = []
    for name, member in members.items():
        offset, encoded = file.tell(), name.encode()
        wide = max(member.size, member.stored_size, offset) >= _MAX_SIZE
        sizes = [member.size, member.stored_size] if wide else []
        file.write(b"PK\x03\x04" + _fields(encoded, member, sizes) + encoded + _extra(sizes))
        file.writelines(member.stored())
        places = [*sizes, offset] if wide else []
        mode = stat.S_IFREG | (0o755 if member.executable else 0o644)
        directory += [
            pack("<4sH", b"PK\x01\x02", _MADE_ON_UNIX | _WIDE),
            _fields(encoded, member, places),
            pack("<6xII", mode << 16, _MAX_SIZE if wide else offset),
            encoded + _extra(places),
        ]
    start = file.tell()
    file.writelines(directory)
    file.write(_end_records(len(members), range(start, file.tell())))


def _record_hash(digest: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def _read_back(spool: IO[bytes], extent: range) -> Iterator[bytes]:
    spool.seek(extent.start)
    for start in extent[::_PIECE_BYTES]:
        yield spool.read(min(_PIECE_BYTES, extent.stop - start))


def _fields(name: bytes, member: Packed, wide_values: list[int]) -> bytes:
    """What a member's header and its row in the directory have in common."""
    method = _DEFLATED if member.deflated else _STORED
    sizes = (_MAX_SIZE, _MAX_SIZE) if wide_values else (member.stored_size, member.size)
    head = _WIDE if wide_values else _PLAIN, _FLAG_UTF8, method, 0, _FIRST_OF_1980
    return _SHARED_FIELDS.pack(*head, member.crc, *sizes, len(name), len(_extra(wide_values)))


def _extra(wide_values: list[int]) -> bytes:
    count = len(wide_values)
    return pack(f"<HH{count}Q", 1, 8 * count, *wide_values) if count else b""


def _end_records(count: int, directory: range) -> bytes:
    size, start = len(directory), directory.start
    wide = b""
    if count >= _MAX_COUNT or directory.stop >= _MAX_SIZE:
        head = b"PK\x06\x06", _WIDE_END.size - 12, _WIDE, _WIDE, 0, 0
        wide = _WIDE_END.pack(*head, count, count, size, start)
        wide += pack("<4sIQI", b"PK\x06\x07", 0, directory.stop, 1)
        count, start = min(count, _MAX_COUNT), min(start, _MAX_SIZE)
    return wide + pack("<4s4xHHII2x", b"PK\x05\x06", count, count, size, start)
