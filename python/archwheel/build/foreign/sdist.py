"""Unpacks an sdist, and writes nothing outside its folder."""

import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from archwheel.errors import InputError

_DAMAGE = tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, KeyError


def unpack_sdist(archive: Path, destination: Path) -> None:
    try:
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, destination)
        else:
            _unpack_zip(archive, destination)
    except (*_DAMAGE, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(
            f"{archive.name} is not a whole .tar.gz or .zip file; download it again, "
            "or name the project's folder"
        ) from error


def _unpack_zip(archive: Path, destination: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path = Path(zipped.extract(member, destination))
            path.chmod(path.stat().st_mode | member.external_attr >> 16 & 0o111)


def _unpack_tar(archive: Path, destination: Path) -> None:
    """tarfile's own filter came with Python 3.11.4, and Debian 12 has 3.11.2."""

    def inside(path: Path, member: tarfile.TarInfo) -> Path:
        if not Path(os.path.realpath(path)).is_relative_to(destination):
            raise InputError(
                f"{archive.name} is not safe to unpack: {member.name!r} leads out of its folder; "
                "check where it came from"
            )
        return path

    with tarfile.open(archive) as tar:
        # Links come last, so that nothing is written through one.
        members = sorted(tar, key=tarfile.TarInfo.issym)
        for member in members:
            path = inside(destination / member.name, member)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o644 | member.mode & 0o111)
                os.utime(path, (member.mtime, member.mtime))
        for member in filter(tarfile.TarInfo.issym, members):
            inside(destination / member.name, member)
