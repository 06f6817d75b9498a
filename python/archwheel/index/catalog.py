"""The list of everything that an index has published. Its pages are all derived from this."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest
from archwheel.formats.platform_tag import LinuxTag, parse_linux_tag

FORMAT_VERSION = 1
CATALOG_NAME = "catalog.json"
FILES_FOLDER = "files"
PROJECT = "archwheel"
TOOLS_ROOT = "tools"

_FILE_NAME = re.compile(rf"{PROJECT}-[\w.+-]+\.(whl|tar\.gz)", re.ASCII)


@dataclass(frozen=True)
class Entry:
    """One published file."""

    filename: str
    sha256: str
    size: int
    requires_python: str
    # Of the PEP 658 file beside a wheel. An sdist has none.
    metadata_sha256: str | None = None
    # None for the tools wheel and the sdist.
    manifest: Manifest | None = None
    # The oldest driver branch that loads its images, as the verifier found it.
    min_driver: int | None = None
    # The reason, which may be empty. None unless yanked.
    yanked: str | None = None

    @property
    def compiled(self) -> Manifest:
        """`manifest`, for callers that hold only wheels with kernels."""
        assert self.manifest is not None
        return self.manifest

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @cached_property
    def version(self) -> Version:
        return version_of(self.filename)

    @property
    def release(self) -> Version:
        return Version(self.version.public)

    @property
    def root(self) -> str:
        """The folder that an installer takes as its index: cu130/sm86, cu130 (fat) or tools."""
        if self.version.local is None:
            return TOOLS_ROOT
        cuda_line, _, gpus = self.version.local.partition(".")
        return cuda_line if gpus == "fat" else f"{cuda_line}/{gpus}"

    @property
    def cpu(self) -> str | None:
        """None for the tools wheel and the sdist."""
        return self._platforms[0].cpu if self._platforms else None

    @property
    def glibc(self) -> tuple[int, int] | None:
        """The oldest glibc that its tags admit."""
        return min((tag.glibc for tag in self._platforms if tag.glibc), default=None)

    @cached_property
    def _platforms(self) -> list[LinuxTag]:
        tags = parse_wheel_filename(self.filename)[3] if self.is_wheel else ()
        return [linux for tag in tags if (linux := parse_linux_tag(tag.platform))]


def version_of(filename: str) -> Version:
    """Raises ValueError unless `filename` names one of our wheels or our sdist."""
    if _FILE_NAME.fullmatch(filename):
        parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
        name, version, *_ = parse(filename)
        if name == PROJECT:
            return version
    raise ValueError(f"{filename!r} is not the name of an {PROJECT} wheel or sdist")


def outline(manifest: Manifest) -> Manifest:
    """Without the kernel names, which are most of its size and play no part in choosing."""
    ops = {
        name: replace(op, variants=tuple(replace(each, kernels={}) for each in op.variants))
        for name, op in manifest.ops.items()
    }
    return replace(manifest, ops=ops, triton_gaps={})


def catalog_to_json(entries: Iterable[Entry]) -> str:
    files = [
        {
            "filename": entry.filename,
            "sha256": entry.sha256,
            "size": entry.size,
            "requires_python": entry.requires_python,
            "metadata_sha256": entry.metadata_sha256,
            "min_driver": entry.min_driver,
            "yanked": entry.yanked,
            "manifest": entry.manifest and json.loads(entry.manifest.to_json()),
        }
        for entry in sorted(entries, key=lambda entry: entry.filename)
    ]
    return json.dumps({"schema": FORMAT_VERSION, "files": files}, indent=1) + "\n"


def catalog_from_json(text: bytes, origin: str) -> list[Entry]:
    try:
        document = json.loads(text, object_pairs_hook=_printable_object)
        schema = document["schema"]
        if schema == FORMAT_VERSION:
            return [_read_entry(row, origin) for row in document["files"]]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{origin} is damaged or is not an archwheel catalog ({error!r}); "
            "check the address, or restore the file from a backup"
        ) from error
    raise InputError(
        f"{origin} has format {schema!r} and this archwheel reads format {FORMAT_VERSION}; "
        "install the tools wheel that the index's front page names"
    )


def _printable_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A catalog comes over the network, and its text reaches the terminal.
    for pair in pairs:
        for item in pair:
            if isinstance(item, str) and not item.isprintable():
                raise ValueError(f"control characters in {item!r}")
    return dict(pairs)


def _read_entry(row: dict[str, Any], origin: str) -> Entry:
    # Versions end up in commands, so each is parsed here, where a bad one can be named.
    manifest = None
    if version_of(row["filename"]).local is not None:
        manifest = Manifest.from_json(json.dumps(row["manifest"]), f"{row['filename']} in {origin}")
        for version in (manifest.stack.torch, manifest.stack.min_torch, manifest.stack.cuda):
            Version(version)
    return Entry(
        filename=row["filename"],
        sha256=str(row["sha256"]),
        size=int(row["size"]),
        requires_python=str(SpecifierSet(row["requires_python"])),
        metadata_sha256=row["metadata_sha256"],
        manifest=manifest,
        min_driver=None if row["min_driver"] is None else int(row["min_driver"]),
        yanked=None if row["yanked"] is None else str(row["yanked"]),
    )
