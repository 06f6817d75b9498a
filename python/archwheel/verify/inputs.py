"""Turns what the user named into the files to read."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from archwheel.binary import elf, wheel
from archwheel.errors import InputError
from archwheel.formats.manifest import LIBRARY_PATH
from archwheel.verify.installed import installed_files
from archwheel.verify.names import printable
from archwheel.verify.sources import disk
from archwheel.verify.sources.contents import Input, is_device_image
from archwheel.verify.sources.member import Member, reading
from archwheel.verify.sources.selection import Selection
from archwheel.verify.sources.wheels import wheel_input

__all__ = ["OWN_LIBRARY", "Input", "Member", "Selection", "find_inputs", "opened_inputs", "reading"]

OWN_LIBRARY = PurePosixPath(LIBRARY_PATH).name

# Python and its installers keep wheels of their own there, which are data to them.
_HOLDS_BUNDLED_WHEELS = re.compile(r"(?:^|/)(?:(?:site|dist)-packages|ensurepip|python-wheels)/")


@contextmanager
def opened_inputs(
    names: Sequence[str | Path], selection: Selection | None = None
) -> Iterator[list[Input]]:
    yield find_inputs(names)


def find_inputs(names: Sequence[str | Path]) -> list[Input]:
    if not names:
        raise InputError("there is nothing to verify; name a wheel, a library or a folder")
    unique = dict.fromkeys(map(str, names))
    return [found for name in unique for found in _inputs_named(name)]


def _inputs_named(name: str) -> Iterator[Input]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    with reading(name):
        if name and _exists(path):
            yield from _folder_inputs(path) if path.is_dir() else [_file_input(path)]
        elif name and (matches := sorted(glob.glob(str(path)))):  # noqa: PTH207 (may be absolute)
            yield from find_inputs([match for match in matches if Path(match).exists()])
        elif installed := installed_files(name):
            yield disk.installed_input(installed)
        else:
            hint = "`pip download --no-deps NAME` fetches a wheel"
            raise InputError(f"{name!r} is neither a file nor an installed distribution; {hint}")


def _exists(path: Path) -> bool:
    try:
        path.stat()
    except PermissionError:
        raise
    except (OSError, ValueError):
        return False
    return True


def _folder_inputs(folder: Path) -> Iterator[Input]:
    files = disk.files_under(folder)
    real = folder.resolve()
    packages = sorted(
        file
        for file in files
        if file.suffix == ".whl"
        and file.is_file()
        and not _HOLDS_BUNDLED_WHEELS.search(f"{real.name}/{file.relative_to(folder)}")
    )
    rest = disk.folder_input(folder, files)
    yield from map(_file_input, packages)
    if rest.libraries or rest.loose_images or rest.manifests or not packages:
        yield rest


def _file_input(path: Path) -> Input:
    name = str(path)
    if not path.is_file():
        raise InputError(f"{name!r} is not a regular file; save it to one first")
    with reading(name):
        head = Member(name, path).head()
        if head.startswith(wheel.MAGIC):
            return wheel_input(path)
    if head.startswith(elf.MAGIC) or is_device_image(head):
        return disk.library_input(path, head)
    cause = "it is not a wheel or a Linux library" if head else "it is empty"
    fix = "download or build it again"
    if head.startswith(b"\x1f\x8b"):
        fix = "if it is a source distribution, build a wheel from it first"
    raise InputError(printable(f"cannot read {name}: {cause}; {fix}"))
