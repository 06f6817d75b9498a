"""What a file must be before an index takes it."""

import hashlib
import io
import tarfile
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.metadata import Metadata
from packaging.version import Version

from archwheel.arch.image import Image
from archwheel.arch.parse import fat_sms
from archwheel.errors import GapError, InputError
from archwheel.formats.local_version import FAT, LocalVersion
from archwheel.formats.manifest import MANIFEST_PATH, Manifest
from archwheel.index.catalog import PROJECT, Entry, outline, version_of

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
_REBUILD = "build it again with `nox -s build`"


@dataclass(frozen=True)
class Upload:
    """Held in memory, so the bytes that were checked are the bytes that get published."""

    entry: Entry
    content: bytes
    metadata: bytes


def admit(path: Path) -> Upload:
    """Raises unless `path` is a verified wheel, the tools wheel or the sdist of a release."""
    upload = read_upload(path)
    entry = upload.entry
    if entry.version.is_prerelease:
        raise InputError(
            f"{path}: {entry.release} is not a release, and an index keeps every file for good; "
            "install it by its path, or publish a final version"
        )
    if entry.version.local is None and entry.manifest is None:
        _check_tools(upload, path)
        return upload
    _check_label(entry, path)
    return replace(upload, entry=replace(entry, min_driver=_verify(upload, path)))


def read_upload(path: Path) -> Upload:
    """Reads the file and checks that it is whole and is what its name says. Verifies nothing."""
    if not path.is_file():
        problem = "is a folder; name the wheels in it" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}")
    try:
        version = version_of(path.name)
    except ValueError as error:
        raise InputError(f"{error}; publish files as `nox -s release` names them") from error
    content = path.read_bytes()
    is_wheel = path.suffix == ".whl"
    try:
        text, manifest = _read_wheel(content, path) if is_wheel else (_read_sdist(content), None)
        metadata = Metadata.from_email(text, validate=False)
        inside = {f"{metadata.name} {metadata.version}"}
        requires_python = str(metadata.requires_python or "")
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged ({error!r}); copy or build it again") from error
    inside |= {f"{PROJECT} {manifest.version}"} if manifest else set()
    if other := inside - {f"{PROJECT} {version}"}:
        raise InputError(f"{path} holds {other.pop()!r}, so it was renamed; {_REBUILD}")
    entry = Entry(
        filename=path.name,
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        requires_python=requires_python,
        metadata_sha256=hashlib.sha256(text).hexdigest() if is_wheel else None,
        manifest=manifest and outline(manifest),
    )
    return Upload(entry, content, text)


def _read_wheel(content: bytes, path: Path) -> tuple[bytes, Manifest | None]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.filename = path.name
        wheel = WheelFile(archive)
        wheel.validate_record()
        manifest = None
        if MANIFEST_PATH in archive.namelist():
            manifest = Manifest.from_json(archive.read(MANIFEST_PATH), f"the manifest of {path}")
        return archive.read(f"{wheel.dist_info_dir}/METADATA"), manifest


def _read_sdist(content: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
        for member in archive.getmembers():
            if member.name.split("/")[1:] == ["PKG-INFO"] and (file := archive.extractfile(member)):
                return file.read()
    raise ValueError("it has no PKG-INFO")


def _check_tools(upload: Upload, path: Path) -> None:
    if not upload.entry.is_wheel:
        return
    with zipfile.ZipFile(io.BytesIO(upload.content)) as archive:
        libraries = [name for name in archive.namelist() if ".so" in Path(name).suffixes]
    if libraries or not path.name.endswith("-none-any.whl"):
        raise GapError(f"{path} has compiled code but no manifest to verify it by; {_REBUILD}")


def _check_label(entry: Entry, path: Path) -> None:
    if entry.manifest is None:
        raise GapError(f"{path} is named for GPUs but has no manifest to verify it by; {_REBUILD}")
    label = LocalVersion.parse(str(entry.version))
    if label is None:
        raise InputError(f"{path} has kernels but its version names no GPU; {_REBUILD}")
    if label.custom:
        raise InputError(
            f"{path} was built with options that change its contents (.x{label.custom}), so no "
            "standard root takes it; install it by its path, or build it without them"
        )
    if entry.cpu is None:
        raise GapError(f"{path} has kernels but its platform tag names no CPU; {_REBUILD}")
    stack = entry.manifest.stack
    if label.slice == FAT:
        promised = fat_sms(Version(stack.cuda).release[:2])
    else:
        parts = label.slice.split(".")
        promised = [Image.from_name(f"sm_{part[2:]}").sm for part in parts if part[:2] == "sm"]
    if label.stack != stack.name or not set(promised) <= set(entry.manifest.targets):
        built = f"{stack.name} and SM {', '.join(map(str, entry.manifest.targets))}"
        raise GapError(f"{path} is named {label} but was built for {built}; {_REBUILD}")


def _verify(upload: Upload, path: Path) -> int | None:
    """Returns the oldest driver that can load the wheel."""
    from archwheel.verify import render_text, verify_paths  # slow, and only kernels need it

    with TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(upload.content)
        try:
            report = verify_paths([copy], upload.entry.compiled.targets)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from error
    if not report.ok:
        text = render_text(report).replace(str(copy), str(path))
        raise GapError(f"{path} fails verification, so nothing was published\n{text}")
    return max((each.min_driver for each in report.libraries if each.min_driver), default=None)
