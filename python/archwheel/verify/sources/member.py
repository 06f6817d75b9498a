"""One file of an input, on disk or inside a wheel."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from archwheel.binary import wheel
from archwheel.binary.buffer import FormatError
from archwheel.errors import InputError, ToolchainError
from archwheel.verify.names import printable

Source = Path | wheel.WheelEntry

_HEAD_BYTES = 64


class Member(NamedTuple):
    # As the report shows it.
    path: str
    source: Source
    # Where it is, or would be installed, in its input's tree.
    location: str = ""

    @property
    def size(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else self.source.size

    @property
    def identity(self) -> Source:
        """Equal for every link to one file."""
        return self.source.resolve() if isinstance(self.source, Path) else self.source

    def head(self) -> bytes:
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                return file.read(_HEAD_BYTES)
        return self.source.head(_HEAD_BYTES)

    def read(self, limit: int) -> bytes:
        if self.size > limit:
            raise FormatError(f"it takes {self.size:,} bytes, past the limit of {limit:,}")
        if isinstance(self.source, Path):
            return self.source.read_bytes()
        return b"".join(self.source.pieces())

    def on_disk(self, scratch: Path) -> Path:
        """Its own file, or `scratch` once it is unpacked there."""
        if isinstance(self.source, Path):
            return self.source
        unpack(self.path, self.size, self.source.pieces(), scratch)
        return scratch


def unpack(name: str, size: int, pieces: Iterator[bytes], target: Path) -> None:
    no_room = ToolchainError(
        f"{target.parent.parent} has no room for the {size:,} bytes of {printable(name)}; "
        "set TMPDIR to a folder that has"
    )
    if shutil.disk_usage(target.parent).free < size:
        raise no_room
    try:
        with target.open("wb", buffering=0) as file:
            for piece in pieces:
                while piece:
                    piece = piece[file.write(piece) :]
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise no_room from error
        raise


@contextmanager
def reading(input_name: str, member: Member | None = None) -> Iterator[None]:
    """Gives the errors of the readers, which know only bytes, the file's name and a fix."""
    where = input_name
    if member and Path(input_name) != member.source:
        where = f"{member.path} in {input_name}"
    try:
        yield
    except FormatError as error:
        fix = "download or build it again"
        if "limit" in str(error):
            fix = "no real package comes near that, so check where this one came from"
        raise InputError(printable(f"cannot read {where}: {error}; {fix}")) from error
    except PermissionError as error:
        denied = where if member else error.filename or where
        fix = "change its permissions, or run as a user who may read it"
        raise InputError(printable(f"cannot read {denied}: permission denied; {fix}")) from error
