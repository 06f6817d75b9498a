"""Reads a file for an index, and checks that it is whole and is what its name says."""

import hashlib
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.metadata import Metadata
from packaging.utils import canonicalize_name
from packaging.version import Version

from archwheel.errors import InputError
from archwheel.formats.local_version import LocalVersion
from archwheel.formats.manifest import Manifest
from archwheel.index.catalog import Entry, outline, project_of
from archwheel.index.store import sha256_of
from archwheel.slicing.original import open_wheel, own_file_name

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    InstallerError,
    ExceptionGroup,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class Upload:
    entry: Entry
    source: Path
    # A wheel's METADATA.
    metadata: bytes | None
    has_libraries: bool = False
    variant_copy: "Upload | None" = None


def read_upload(path: Path) -> Upload:
    """Verifies nothing."""
    if not path.is_file():
        problem = "is a folder; name the wheels in it" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}")
    filename = own_file_name(path)
    try:
        name, version = project_of(filename)
    except ValueError as error:
        raise InputError(f"{error}; give the file the name that its build gave it") from error
    sha256, is_wheel = sha256_of(path), filename.endswith(".whl")
    try:
        text, manifest, members = _read_wheel(path, filename) if is_wheel else _read_sdist(path)
        metadata = Metadata.from_email(text, validate=False)
        inside = {(canonicalize_name(metadata.name), metadata.version)}
        if manifest:
            inside.add((canonicalize_name(manifest.name), Version(manifest.version)))
        requires_python = str(metadata.requires_python or "")
        requires = tuple(map(str, metadata.requires_dist or ()))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged ({error!r}); copy or build it again") from error
    for other_name, other_version in inside - {(name, version)}:
        raise InputError(
            f"{path} holds {other_name} {other_version}, so it was renamed and installers would "
            "refuse it; give it its own name back, or make it anew with `archwheel slice`"
        )
    for line in (requires_python, *requires, *(manifest.ops if manifest else ())):
        if not line.isprintable():
            raise InputError(f"{path} has control characters in {line!r}; build it again")
    entry = Entry(
        filename=filename,
        sha256=sha256,
        size=path.stat().st_size,
        requires_python=requires_python,
        metadata_sha256=hashlib.sha256(text).hexdigest() if is_wheel else None,
        manifest=manifest and outline(manifest),
        min_driver=manifest.min_driver if manifest else None,
        requires=requires,
        shares_name=manifest is not None and LocalVersion.parse(str(version)) is None,
    )
    has_libraries = any(".so" in PurePosixPath(member).suffixes for member in members)
    return Upload(entry, path, text if is_wheel else None, has_libraries)


def _read_wheel(path: Path, filename: str) -> tuple[bytes, Manifest | None, list[str]]:
    with zipfile.ZipFile(path) as archive:
        wheel = open_wheel(path)
        archive.filename = filename
        WheelFile(archive).validate_record()
    return wheel.metadata_file("METADATA"), wheel.manifest, list(wheel.entries)


def _read_sdist(path: Path) -> tuple[bytes, None, list[str]]:
    with tarfile.open(path, mode="r:gz") as archive:
        for member in archive.getmembers():
            is_info = member.isfile() and member.name.split("/")[1:] == ["PKG-INFO"]
            if is_info and (file := archive.extractfile(member)):
                return file.read(), None, []
    raise ValueError("it has no PKG-INFO")
