"""Libraries of gigabytes, read through a mapping without ever being in memory whole."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from archwheel.binary.buffer import MappedFile, passed

_PIECE_BYTES = 4 << 20


@contextmanager
def mapped_copy(pieces: Iterable[bytes], folder: Path | None) -> Iterator[mmap.mmap]:
    """The file has no name, so nothing is left behind however the process ends."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(pieces)
        file.flush()
        with MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def pieces_of(data: mmap.mmap, extent: range) -> Iterator[bytes]:
    for start in extent[::_PIECE_BYTES]:
        passed(data, start)
        yield data[start : min(start + _PIECE_BYTES, extent.stop)]
