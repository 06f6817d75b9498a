"""Bounds-checked access to bytes that came from outside."""

import mmap
from collections.abc import Iterator
from struct import Struct
from typing import Any, TypeAlias

from archwheel.errors import InputError

Buffer: TypeAlias = bytes | mmap.mmap

_WINDOW = 1 << 24


class FormatError(InputError):
    """The bytes are not what their headers promise. The only error that a reader raises."""


class MappedFile(mmap.mmap):
    """Read-only, so its pages can be given back once they are passed."""

    kept_from = 0


def passed(data: Buffer, offset: int) -> None:
    """Keeps a walk through a 500 MB library from holding all of it in memory."""
    if isinstance(data, MappedFile) and abs(offset - data.kept_from) >= _WINDOW:
        data.madvise(mmap.MADV_DONTNEED)
        data.kept_from = offset


def search(data: Buffer, wanted: bytes, start: int, end: int) -> int:
    """As `data.find`, a window at a time."""
    for at in range(start, end, _WINDOW):
        passed(data, at)
        if (found := data.find(wanted, at, min(at + _WINDOW + len(wanted) - 1, end))) >= 0:
            return found
    return -1


def check_range(data: Buffer, offset: int, size: int, what: str) -> None:
    if offset < 0 or size < 0 or offset + size > len(data):
        raise FormatError(f"{what} lies outside the data, which is truncated or corrupt")


def take(data: Buffer, offset: int, size: int, what: str) -> bytes:
    check_range(data, offset, size, what)
    return data[offset : offset + size]


def unpack(layout: Struct, data: Buffer, offset: int, what: str) -> tuple[Any, ...]:
    check_range(data, offset, layout.size, what)
    return layout.unpack_from(data, offset)


def unpack_table(
    layout: Struct, data: Buffer, offset: int, size: int, what: str
) -> Iterator[tuple[Any, ...]]:
    return layout.iter_unpack(take(data, offset, size - size % layout.size, what))


def text_at(data: Buffer, offset: int, end: int) -> str:
    """The NUL-terminated string at `offset`, which must end before `end`."""
    stop = data.find(b"\0", offset, end) if 0 <= offset < end <= len(data) else -1
    if stop < 0:
        raise FormatError("a name runs past the end of its table")
    return data[offset:stop].decode("utf-8", "backslashreplace")
