"""Turns what the user named into the files to read."""

import atexit
import glob
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from archwheel.binary import elf, pe, wheel
from archwheel.errors import InputError
from archwheel.verify.names import printable
from archwheel.verify.sources import archive, conda, container, disk
from archwheel.verify.sources.contents import Input, is_device_image
from archwheel.verify.sources.installed import Installed, installed_files, with_dependencies
from archwheel.verify.sources.member import Member, reading
from archwheel.verify.sources.selection import Selection
from archwheel.verify.sources.wheels import wheel_input

__all__ = ["Input", "Member", "Selection", "find_inputs", "opened_inputs", "reading"]


_URL = re.compile(r"(https?|file)://", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"[a-z\d][\w./-]*(:\d+/[\w./-]+)?:[\w.-]+")
_REQUIREMENTS_FILE = re.compile(r"\.(txt|in|pip)$|requirements[^.]*(\.lock)?$", re.IGNORECASE)
# Python and its installers keep packages of their own there, which are data to them.
_HOLDS_BUNDLED_PACKAGES = re.compile(
    r"(?:^|/)(?:(?:site|dist)-packages|ensurepip|python-wheels)/|/pkgs/.*\.conda$"
)


@contextmanager
def opened_inputs(
    names: Sequence[str | Path], selection: Selection | None = None
) -> Iterator[list[Input]]:
    """What had to be unpacked is removed when the block ends."""
    with ExitStack() as cleanup:
        yield _Finder(selection or Selection(), cleanup).find(names)


def find_inputs(names: Sequence[str | Path]) -> list[Input]:
    """As `opened_inputs`, until the process ends."""
    atexit.register((cleanup := ExitStack()).close)
    return cleanup.enter_context(opened_inputs(names))


class _Finder:
    def __init__(self, selection: Selection, cleanup: ExitStack) -> None:
        self._selection, self._cleanup = selection, cleanup

    def find(self, names: Sequence[str | Path]) -> list[Input]:
        if not names:
            raise InputError("there is nothing to verify; name a wheel, a library or a folder")
        unique = dict.fromkeys(map(str, names))
        roots: dict[str, Installed] = {}
        if self._selection.with_dependencies:
            roots = {name: found for name in unique if (found := installed_files(name))}
        inputs = (
            [disk.installed_input(list(roots.values()), with_dependencies(roots.values()))]
            if roots
            else []
        )
        return inputs + [
            found for name in unique if name not in roots for found in self._named(name)
        ]

    def _new_folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="archwheel-")))

    def _named(self, name: str) -> Iterable[Input]:
        if _URL.match(name):
            return self._url(name)
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
        with reading(name):
            if name and _exists(path):
                return list(self._folder(path) if path.is_dir() else self._file(path))
        if name and (matches := sorted(glob.glob(str(path)))):  # noqa: PTH207 (may be absolute)
            return self.find([Path(match) for match in matches if Path(match).exists()])
        if installed := installed_files(name):
            return [disk.installed_input([installed])]
        if requirement := _versioned_requirement(name):
            from archwheel.verify.sources import fetched

            with reading(requirement.name):
                return [fetched.requirement_input(requirement, self._selection, self._new_folder())]
        fix = "to fetch a package, write NAME==VERSION, or 'NAME>=0' for its newest release"
        if _IMAGE_NAME.fullmatch(name):
            fix = f"for a container image, run `docker save {name} -o image.tar` and name that file"
        raise InputError(f"{name!r} is neither a file nor an installed distribution; {fix}")

    def _url(self, url: str) -> list[Input]:
        # Only here, since the HTTP library takes longer to import than a small wheel to read.
        from archwheel.verify.sources import fetched

        with reading("the download"):
            name, path = fetched.fetch_url(url)
        try:
            inputs = list(self._file(path))
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from error
        for found in inputs:
            found.name = found.name.replace(str(path), name)
        return inputs

    def _folder(self, folder: Path) -> Iterator[Input]:
        if container.is_layout(folder):
            yield from container.container_inputs(folder, self._selection, self._new_folder)
            return
        files, top = disk.files_under(folder), folder.resolve().name
        packages = sorted(
            file
            for file in files
            if file.name.endswith((".whl", ".conda"))
            and file.is_file()
            and not _HOLDS_BUNDLED_PACKAGES.search(f"{top}/{file.relative_to(folder)}")
        )
        rest = disk.folder_input(folder, files)
        for package in packages:
            yield from self._file(package)
        if rest.libraries or rest.loose_images or rest.manifests or not packages:
            yield rest

    def _file(self, path: Path) -> Iterator[Input]:
        if not path.is_file():
            raise InputError(f"{str(path)!r} is not a regular file; save it to one first")
        with reading(str(path)), path.open("rb") as file:
            is_tar, head = container.is_tar(file), file.read(64)
            if is_tar or (archive.is_compressed(head) and not _is_old_conda_package(path, head)):
                yield from container.container_inputs(path, self._selection, self._new_folder)
            elif head.startswith(archive.BZIP2_MAGIC):
                yield conda.conda_input(path, [], self._new_folder())
            elif head.startswith(wheel.MAGIC):
                inner = conda.components(path)
                yield (
                    conda.conda_input(path, inner, self._new_folder())
                    if inner
                    else wheel_input(path)
                )
            elif head.startswith((elf.MAGIC, pe.MAGIC)) or is_device_image(head):
                yield disk.library_input(path, head)
            else:
                yield self._text_file(path, head)

    def _text_file(self, path: Path, head: bytes) -> Input:
        from archwheel.verify.sources import fetched

        if head and _REQUIREMENTS_FILE.search(path.name):
            return fetched.requirements_input(path, self._selection, self._new_folder())
        if head and path.suffix.lower() in (".lock", ".toml"):
            return fetched.lock_input(path, self._selection)
        cause = "it is not a wheel, a library, an image or a lock file" if head else "it is empty"
        raise InputError(printable(f"cannot read {path}: {cause}; download or build it again"))


def _exists(path: Path) -> bool:
    try:
        path.stat()
    except PermissionError:
        raise
    except (OSError, ValueError):
        return False
    return True


def _is_old_conda_package(path: Path, head: bytes) -> bool:
    """Those are named NAME-VERSION-BUILD."""
    return head.startswith(archive.BZIP2_MAGIC) and path.name.count("-") >= 2


def _versioned_requirement(name: str) -> Requirement | None:
    """A bare name is more likely a mistyped file than a wish to download gigabytes."""
    try:
        requirement = Requirement(name)
    except (InvalidRequirement, RecursionError):
        return None
    return requirement if requirement.specifier or requirement.url or requirement.extras else None
