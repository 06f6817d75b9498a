"""Turns what the user named into the files to read."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from archwheel.binary import elf, fatbin, limits, wheel
from archwheel.binary.buffer import FormatError
from archwheel.errors import InputError, ToolchainError
from archwheel.formats.manifest import LIBRARY_PATH, MANIFEST_PATH, Manifest
from archwheel.verify.installed import installed_files
from archwheel.verify.names import printable

OWN_LIBRARY = PurePosixPath(LIBRARY_PATH).name
_OWN_MANIFEST = PurePosixPath(MANIFEST_PATH)
_HEAD_BYTES = 64
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
_OTHER_SYSTEMS = (".dll", ".pyd", ".dylib")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# Most of any wheel or environment, and never worth opening.
_NOT_BINARY = (".py", ".pyi", ".pyc", ".h", ".hpp", ".cuh", ".inl", ".cu", ".cpp", ".json", ".txt")


class Member(NamedTuple):
    """A file of an input, under the path that the report shows."""

    path: str
    source: Path | wheel.WheelEntry

    @property
    def size(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else self.source.size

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
        if shutil.disk_usage(scratch.parent).free < self.size:
            raise ToolchainError(
                f"{scratch.parent.parent} has no room for the {self.size:,} bytes of "
                f"{printable(self.path)}; set TMPDIR to a folder that has"
            )
        with scratch.open("wb", buffering=0) as file:
            for piece in self.source.pieces():
                while piece:
                    piece = piece[file.write(piece) :]
        return scratch


@dataclass
class Input:
    name: str
    # The wheel's file name, if it is one.
    wheel_name: str | None = None
    libraries: list[Member] = field(default_factory=list)
    # Cubins and fatbins that are files of their own, which host code loads by name.
    loose_images: list[Member] = field(default_factory=list)
    # By the path of the library that each describes.
    manifests: dict[str, Manifest] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
            fix = "no real wheel comes near that, so check where this one came from"
        raise InputError(printable(f"cannot read {where}: {error}; {fix}")) from error
    except PermissionError as error:
        raise InputError(printable(f"cannot read {where}: permission denied")) from error


def find_inputs(names: Sequence[str | Path]) -> list[Input]:
    if not names:
        raise InputError("there is nothing to verify; name a wheel, a library or a folder")
    unique = dict.fromkeys(map(str, names))
    return [found for name in unique for found in _inputs_named(name)]


def _inputs_named(name: str) -> Iterator[Input]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    if name and os.path.exists(path):  # noqa: PTH110 (Path's raises on an over-long name)
        with reading(name):
            yield from _folder_inputs(path) if path.is_dir() else [_file_input(path)]
    elif name and (matches := sorted(glob.glob(str(path)))):  # noqa: PTH207 (may be absolute)
        yield from find_inputs([match for match in matches if Path(match).exists()])
    elif found := installed_files(name):
        label, root, files = found
        yield _sort_members(Input(label), _members_on_disk(root, files))
    else:
        hint = "`pip download --no-deps NAME` fetches a wheel"
        raise InputError(f"{name!r} is neither a file nor an installed distribution; {hint}")


def _folder_inputs(folder: Path) -> Iterator[Input]:
    def refuse(error: OSError) -> None:
        raise InputError(printable(f"cannot read {error.filename}: {error.strerror}"))

    wheels = sorted(path for path in folder.glob("*.whl") if path.is_file())
    files = (Path(at, name) for at, _, names in os.walk(folder, onerror=refuse) for name in names)
    rest = _sort_members(Input(str(folder)), _members_on_disk(folder, files))
    yield from map(_file_input, wheels)
    if rest.libraries or rest.loose_images or rest.manifests or not wheels:
        yield rest


def _members_on_disk(root: Path, files: Iterable[Path]) -> list[Member]:
    wanted = [file for file in files if _worth_opening(file.name) and file.is_file()]
    by_identity: dict[Path, Member] = {}
    for file in sorted(wanted, key=lambda file: (file.is_symlink(), file)):
        by_identity.setdefault(file.resolve(), Member(os.path.relpath(file, root), file))
    return list(by_identity.values())


def _worth_opening(name: str) -> bool:
    return not name.endswith(_NOT_BINARY) or name.endswith(_OWN_MANIFEST.name)


def _file_input(path: Path) -> Input:
    name = str(path)
    if not path.is_file():
        raise InputError(f"{name!r} is not a regular file; save it to one first")
    member = Member(path.name, path)
    with reading(name):
        head = member.head()
        if head.startswith(wheel.MAGIC):
            return _wheel_input(path)
    if head.startswith(elf.MAGIC) and not _is_cubin(head):
        found = Input(name, libraries=[member])
        beside = path.with_name(_OWN_MANIFEST.name)
        if path.name == OWN_LIBRARY and beside.is_file():
            _add_manifest(found, Member(beside.name, beside))
        return found
    if _is_cubin(head) or head.startswith(fatbin.MAGIC):
        return Input(name, loose_images=[member])
    cause = "it is not a wheel or a Linux library" if head else "it is empty"
    fix = "download or build it again"
    if head.startswith(b"\x1f\x8b"):
        fix = "if it is a source distribution, build a wheel from it first"
    raise InputError(printable(f"cannot read {name}: {cause}; {fix}"))


def _wheel_input(path: Path) -> Input:
    entries = wheel.wheel_entries(path)
    members = [Member(entry.name, entry) for entry in entries if _worth_opening(entry.name)]
    found = _sort_members(Input(str(path), wheel_name=path.name), members)
    if not found.libraries and not any(".dist-info/" in entry.name for entry in entries):
        raise InputError(
            printable(f"cannot read {path}: it is a zip file but not a wheel; unpack it first")
        )
    return found


def _sort_members(found: Input, members: Iterable[Member]) -> Input:
    for_other_systems = None
    for member in sorted(members, key=lambda member: member.path):
        if _is_own_manifest(member):
            _add_manifest(found, member)
            continue
        with reading(found.name, member):
            head = member.head()
            if _is_cubin(head) or head.startswith(fatbin.MAGIC):
                found.loose_images.append(member)
            elif head.startswith(elf.MAGIC_64_LITTLE):
                if head[16:18] != elf.ET_REL.to_bytes(2, "little"):
                    found.libraries.append(member)
            elif member.path.endswith(_OTHER_SYSTEMS) or head.startswith(_MACH_O):
                for_other_systems = member
            elif _LIBRARY_NAME.search(member.path):
                if not head.startswith(elf.MAGIC) and not _is_text(head):
                    raise FormatError("it is named as a library but is not an ELF file")
                found.notes.append(f"{member.path} is not a 64-bit library, and was not read")
    if for_other_systems and not found.libraries and not found.loose_images:
        raise InputError(
            printable(f"cannot read {found.name}: {for_other_systems.path} is for Windows or macOS")
            + "; only Linux wheels can be verified"
        )
    return found


def _is_cubin(head: bytes) -> bool:
    return head.startswith(elf.MAGIC) and head[18:20] == elf.EM_CUDA.to_bytes(2, "little")


def _is_text(head: bytes) -> bool:
    """A linker script, or a symbolic link as zip stores it."""
    return bool(head) and all(byte >= 32 or byte in b"\t\r\n" for byte in head)


def _is_own_manifest(member: Member) -> bool:
    full = member.source.resolve() if isinstance(member.source, Path) else member.path
    return PurePosixPath(full).parts[-len(_OWN_MANIFEST.parts) :] == _OWN_MANIFEST.parts


def _add_manifest(found: Input, member: Member) -> None:
    with reading(found.name, member):
        text = member.read(limits.MAX_MANIFEST_BYTES)
    library = str(PurePosixPath(member.path).with_name(OWN_LIBRARY))
    origin = printable(f"{member.path} in {found.name}")
    found.manifests[library] = Manifest.from_json(text, origin)
