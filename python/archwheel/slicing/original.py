"""A finished wheel of any project, checked before anything is made from it."""

import csv
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwheel.binary import elf, limits
from archwheel.binary.buffer import FormatError
from archwheel.binary.wheel import WheelEntry, wheel_entries
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, find_manifest
from archwheel.verify.names import printable
from archwheel.verify.sources import member

# As a browser names a second download.
_COPY_NUMBER = re.compile(r" ?\([0-9]+\)(?=\.whl$)")
_PLAIN_NAME = re.compile(r"[\w.!+-]+", re.ASCII)
_AGAIN = "download or build it again"


@dataclass(frozen=True)
class Original:
    path: Path
    name: str
    version: str
    # The parts of the file's name between the version and the platform: "cp38-abi3".
    python_tags: str
    platform: str
    dist_info: str
    entries: Mapping[str, WheelEntry]
    requirements: tuple[str, ...]
    manifest_path: str | None
    manifest: Manifest | None

    def read(self, name: str) -> bytes:
        return _read(self.path, self.entries[name])

    def metadata_file(self, name: str) -> bytes:
        return self.read(f"{self.dist_info}/{name}")

    def libraries(self) -> list[WheelEntry]:
        found = []
        for entry in self.entries.values():
            with reading(self.path, entry.name):
                head = entry.head(20)
            is_host = int.from_bytes(head[18:], "little") in elf.CPU_NAMES
            if head.startswith(elf.MAGIC_64_LITTLE) and is_host:
                found.append(entry)
        return found

    def recorded_hashes(self) -> dict[str, str]:
        if f"{self.dist_info}/RECORD" not in self.entries:
            return {}
        lines = self.metadata_file("RECORD").decode(errors="replace").splitlines()
        try:
            return {row[0]: row[1] for row in csv.reader(lines) if len(row) > 1}
        except csv.Error as error:
            raise _refusal(self.path, f"has a damaged RECORD ({error}); {_AGAIN}") from error


def reading(wheel: Path, name: str | None = None) -> AbstractContextManager[None]:
    return member.reading(f"{name} in {wheel}" if name else str(wheel))


def open_wheel(path: Path) -> Original:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise _refusal(path, f"{problem}; name a .whl file, as `pip download` gives one")
    name, named_version, tags = _read_file_name(path)
    with reading(path):
        entries = {entry.name: entry for entry in wheel_entries(path)}
    _check_paths(path, entries)
    dist_info = _find_dist_info(path, entries)
    text = _read(path, entries[f"{dist_info}/METADATA"]).decode(errors="replace")
    metadata = HeaderParser().parsestr(text)
    version = _true_version(named_version, str(metadata["Version"]))
    if canonicalize_name(str(metadata["Name"]).strip()) != name or version is None:
        inside = f"{metadata['Name']} {metadata['Version']}"
        raise _refusal(path, f"holds {inside}, so it was renamed; give it its own name back")
    manifest_path, manifest = find_manifest(entries), None
    if manifest_path:
        origin = printable(f"the manifest of {path}")
        manifest = Manifest.from_json(_read(path, entries[manifest_path]), origin)
    python_tags, _, platform = tags.rpartition("-")
    return Original(
        path=path,
        name=name,
        version=str(version),
        python_tags=python_tags,
        platform=platform,
        dist_info=dist_info,
        entries=entries,
        requirements=tuple(map(str, metadata.get_all("Requires-Dist", []))),
        manifest_path=manifest_path,
        manifest=manifest,
    )


def own_file_name(path: Path) -> str:
    """Without what a browser did to it."""
    return _COPY_NUMBER.sub("", unquote(path.name))


def _refusal(wheel: Path, problem: str) -> InputError:
    return InputError(printable(f"{wheel} {problem}"))


def _read_file_name(path: Path) -> tuple[str, Version, str]:
    file_name = own_file_name(path)
    problem = "is not named as a wheel is, NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
    fix = "name a wheel as its project published it, or give sources to `archwheel build`"
    try:
        name, version, _, _ = parse_wheel_filename(file_name)
    except (InvalidWheelFilename, InvalidVersion) as error:
        raise _refusal(path, f"{problem}; {fix}") from error
    if not _PLAIN_NAME.fullmatch(file_name):
        raise _refusal(path, f"{problem}; {fix}")
    return name, version, file_name.removesuffix(".whl").split("-", 2)[2]


def _check_paths(wheel: Path, entries: Mapping[str, WheelEntry]) -> None:
    for name in entries:
        parts = re.split(r"[/\\]", name)
        if not parts[0] or ".." in parts or re.search(r"[\x00-\x1f]", name):
            raise _refusal(
                wheel,
                f"has a file named {name!r}, which is no plain path inside the wheel; "
                "check where it came from",
            )


def _find_dist_info(wheel: Path, entries: Mapping[str, WheelEntry]) -> str:
    folders = [
        top for top in {name.split("/")[0] for name in entries} if top.endswith(".dist-info")
    ]
    if len(folders) != 1:
        raise _refusal(wheel, f"has {len(folders)} .dist-info folders, not one; {_AGAIN}")
    for needed in ("METADATA", "WHEEL"):
        if f"{folders[0]}/{needed}" not in entries:
            raise _refusal(wheel, f"has no {needed} file; {_AGAIN}")
    return folders[0]


def _true_version(named: Version, inside: str) -> Version | None:
    """Some projects add a local version to the file's name alone."""
    try:
        version = Version(inside)
    except InvalidVersion:
        return None
    if Version(version.public) != Version(named.public):
        return None
    return named if named.local else version


def _read(wheel: Path, entry: WheelEntry) -> bytes:
    with reading(wheel, entry.name):
        if entry.size > limits.MAX_MANIFEST_BYTES:
            raise FormatError(f"it is past the limit of {limits.MAX_MANIFEST_BYTES:,} bytes")
        return b"".join(entry.pieces())
