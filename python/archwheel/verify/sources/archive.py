"""Tar archives, read into a tree within the limits. Only files that may matter are unpacked."""

import bz2
import errno
import gzip
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard

from archwheel.binary import elf, limits, pe
from archwheel.binary.buffer import FormatError
from archwheel.binary.wheel import check_limit
from archwheel.verify.sources.contents import is_device_image, worth_opening
from archwheel.verify.sources.member import unpack
from archwheel.verify.sources.tree import MemoryTree

BZIP2_MAGIC = b"BZh"

_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    BZIP2_MAGIC: bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(
        zstandard.ZstdDecompressor().stream_reader, read_across_frames=True
    ),
}
_DAMAGE = (
    tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError,
    zstandard.ZstdError, EOFError, RecursionError, ValueError, OverflowError, NotImplementedError,
)  # fmt: skip
_PIECE_BYTES = limits.MIB
# A whole system has more files than one package.
_ENTRIES_OF_AN_IMAGE_PER_WHEEL = 4
# What tells how packages are installed and loaded.
_DESCRIPTION = re.compile(
    r"\.(py|pth)$|/pyvenv\.cfg$|\.(dist|egg)-info/[\w.-]+$|^/etc/ld\.so\.conf"
    r"|/_native/manifest\.json$|^/info/index\.json$|/conda-meta/[^/]+$"
)
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECOMPRESSORS))


def decompressed(file: IO[bytes]) -> IO[bytes]:
    head = file.read(8)
    file.seek(0)
    opener = next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    return opener(file) if opener else file


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _PIECE_BYTES), b"")


@contextmanager
def as_format_errors() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (*_DAMAGE, OSError) as error:
        # bz2 reports bad data as an OSError with no number.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise FormatError(f"it is truncated or corrupt ({error})") from error


class _Guarded:
    """tarfile reads a long name whole, however long its header says that it is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * _PIECE_BYTES:
            raise FormatError(f"one of its headers takes {size:,} bytes, past any limit")
        return self._file.read(size)

    def seekable(self) -> bool:
        return True


def open_tar(file: IO[bytes]) -> tarfile.TarFile:
    guarded: Any = _Guarded(file)
    return tarfile.TarFile(fileobj=guarded, encoding="utf-8", errors="backslashreplace")


def entries(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    number, offset = 0, -1
    while entry := tar.next():
        number += 1
        check_limit(number, limits.MAX_WHEEL_ENTRIES, "it has {} entries")
        check_limit(entry.size, limits.MAX_FILE_BYTES, "one of its files unpacks to {} bytes")
        if entry.size < 0 or entry.offset <= offset:
            raise FormatError("one of its headers is corrupt")
        offset = entry.offset
        yield entry


class _Change(NamedTuple):
    location: str
    type: bytes
    link: str
    file: Path | None


class Unpacker:
    """Lays archives over one another, as a container runtime does."""

    def __init__(self, scratch: Path) -> None:
        self.tree = MemoryTree()
        self._files = (scratch / str(number) for number in count())
        self._entries = self._bytes = 0

    def add(self, file: IO[bytes]) -> None:
        with as_format_errors():
            changes = list(self._read(decompressed(file)))
        # A deletion is of the layers below, wherever it stands in its own.
        for change in changes:
            folder, name = posixpath.split(change.location)
            if name == _OPAQUE:
                self.tree.folder(folder).entries.clear()
            elif name.startswith(_WHITEOUT):
                self.tree.folder(folder).entries.pop(name.removeprefix(_WHITEOUT), None)
        for change in changes:
            if not posixpath.basename(change.location).startswith(_WHITEOUT):
                self._apply(change)

    def _apply(self, change: _Change) -> None:
        if change.type == tarfile.DIRTYPE:
            self.tree.put_folder(change.location)
        elif change.type == tarfile.SYMTYPE:
            self.tree.put(change.location, change.link)
        elif change.type == tarfile.LNKTYPE:
            target = self.tree.file(_location(change.link))
            self.tree.put(change.location, target.source if target else None)
        else:
            self.tree.put(change.location, change.file)

    def _read(self, stream: IO[bytes]) -> Iterator[_Change]:
        tar = open_tar(stream)
        for entry in entries(tar):
            self._entries += 1
            self._bytes += entry.size + entry.offset_data - entry.offset
            most = _ENTRIES_OF_AN_IMAGE_PER_WHEEL * limits.MAX_WHEEL_ENTRIES
            check_limit(self._entries, most, "its layers have {} entries")
            check_limit(self._bytes, limits.MAX_WHEEL_BYTES, "it unpacks to {} bytes")
            if (location := _location(entry.name)) != "/":
                file = self._unpacked(tar, entry, location) if entry.isreg() else None
                yield _Change(location, entry.type, entry.linkname, file)
            tar.members.clear()  # type: ignore[attr-defined]
        # tarfile takes a damaged header for the end, and a checksum comes after the last file.
        for piece in pieces(stream):
            self._bytes += len(piece)
            check_limit(self._bytes, limits.MAX_WHEEL_BYTES, "it unpacks to {} bytes")
            if piece.strip(b"\0"):
                raise FormatError("one of its headers is corrupt")

    def _unpacked(self, tar: tarfile.TarFile, entry: tarfile.TarInfo, location: str) -> Path | None:
        describes = _DESCRIPTION.search(location) and entry.size <= limits.MAX_MANIFEST_BYTES
        content = tar.extractfile(entry) if describes or worth_opening(location) else None
        if content is None:
            return None
        head = content.read(64)
        is_binary = head.startswith((elf.MAGIC_64_LITTLE, pe.MAGIC)) or is_device_image(head)
        if not (describes or is_binary):
            return None
        unpack(location, entry.size, chain([head], pieces(content)), file := next(self._files))
        return file


def _location(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))
