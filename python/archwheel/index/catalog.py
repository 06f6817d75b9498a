"""The list of everything that an index has published. Its pages are all derived from this."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from archwheel.arch.sm import Sm
from archwheel.errors import InputError
from archwheel.formats.local_version import FAT, LocalVersion
from archwheel.formats.manifest import Manifest
from archwheel.formats.platform_tag import LinuxTag, parse_linux_tag
from archwheel.index.roots import ROOT, TOOLS_ROOT, VARIANTS_FOLDER, line_of, root_for
from archwheel.runtime.fit import Needs

FORMAT_VERSION = 2
CATALOG_NAME = "catalog.json"
FILES_FOLDER = "files"
# This tool's own distribution, which `install` takes when it is given no name.
PROJECT = "archwheel"
# Its first release that reads this format.
FIRST_READER = Version("0.2.0")

_FILE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]{0,200}\.(whl|tar\.gz)", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class VariantCopy:
    """A wheel again under its public version, as the wheel-variants draft wants it."""

    filename: str
    # Empty for a wheel that serves every GPU, which is the plain one beside the variants.
    label: str
    sha256: str
    metadata_sha256: str


@dataclass(frozen=True)
class Entry:
    """One published file."""

    filename: str
    sha256: str
    size: int
    requires_python: str
    # Of the PEP 658 file beside a wheel. An sdist has none.
    metadata_sha256: str | None = None
    # The wheel's own, or one read from its binaries. None for a file with no GPU code.
    manifest: Manifest | None = None
    # The oldest driver branch that loads its images, as the verifier found it.
    min_driver: int | None = None
    # The reason, which may be empty. None unless yanked.
    yanked: str | None = None
    requires: tuple[str, ...] = ()
    # The verifier's verdict for each GPU that it judged, or None where the wheel is not offered.
    verdicts: Mapping[Sm, str | None] = field(default_factory=dict)
    # Slices that kept the original's version have one name, so each lies under its root.
    shares_name: bool = False
    variant: VariantCopy | None = None
    # Both are set on publishing, and never change after.
    upload_time: str | None = None
    published_root: str | None = None

    @property
    def compiled(self) -> Manifest:
        """`manifest`, for callers that hold only wheels with kernels."""
        assert self.manifest is not None
        return self.manifest

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @cached_property
    def name(self) -> str:
        """The project's, normalized."""
        return project_of(self.filename)[0]

    @cached_property
    def version(self) -> Version:
        return version_of(self.filename)

    @property
    def release(self) -> Version:
        return Version(self.version.public)

    @property
    def label(self) -> LocalVersion | None:
        """None unless its version names its GPUs."""
        return LocalVersion.parse(str(self.version))

    @cached_property
    def root(self) -> str:
        """The folder that an installer takes as its index."""
        if self.manifest is None:
            return TOOLS_ROOT
        return self.published_root or root_for(str(self.version), self.manifest)

    @property
    def variants_root(self) -> str:
        return f"{line_of(self.compiled.stack)}/{VARIANTS_FOLDER}"

    @property
    def path(self) -> str:
        """From the top of the index."""
        folder = f"{FILES_FOLDER}/{self.root}" if self.shares_name else FILES_FOLDER
        return f"{folder}/{self.filename}"

    @property
    def variant_path(self) -> str | None:
        copy = self.variant
        return f"{FILES_FOLDER}/{self.variants_root}/{copy.filename}" if copy else None

    @property
    def cpu(self) -> str | None:
        """None for a pure wheel and an sdist."""
        return self._platforms[0].cpu if self._platforms else None

    @property
    def glibc(self) -> tuple[int, int] | None:
        """The oldest glibc that its tags admit."""
        return min((tag.glibc for tag in self._platforms if tag.glibc), default=None)

    @property
    def python_tags(self) -> frozenset[str]:
        return frozenset(f"{tag.interpreter}-{tag.abi}" for tag in self._tags)

    @cached_property
    def needs(self) -> Needs:
        stack = self.manifest and self.manifest.stack
        return Needs(
            cuda=(stack and stack.cuda) or None,
            torch=stack.torch_specifier if stack else None,
            min_driver=self.min_driver,
            cpu=self.cpu,
            glibc=self.glibc,
            python=self.requires_python,
            tags=self.python_tags,
        )

    @cached_property
    def _tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.filename)[3] if self.is_wheel else frozenset()

    @property
    def _platforms(self) -> list[LinuxTag]:
        return sorted(
            (linux for tag in self._tags if (linux := parse_linux_tag(tag.platform))), key=str
        )


def project_of(filename: str) -> tuple[str, Version]:
    """Raises ValueError unless `filename` is a wheel's or an sdist's, and safe in any path."""
    if not _FILE_NAME.fullmatch(filename):
        raise ValueError(f"{filename!r} is not the name of a wheel or an sdist")
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    name, version, *_ = parse(filename)
    return name, version


def version_of(filename: str) -> Version:
    return project_of(filename)[1]


def upload_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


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
            "root": entry.root,
            "shares_name": entry.shares_name,
            "sha256": entry.sha256,
            "size": entry.size,
            "upload_time": entry.upload_time,
            "requires_python": entry.requires_python,
            "requires": entry.requires,
            "metadata_sha256": entry.metadata_sha256,
            "min_driver": entry.min_driver,
            "yanked": entry.yanked,
            "verdicts": {str(sm): verdict for sm, verdict in sorted(entry.verdicts.items())},
            "variant": entry.variant and asdict(entry.variant),
            "manifest": entry.manifest and json.loads(entry.manifest.to_json()),
        }
        for entry in sorted(entries, key=lambda entry: (entry.filename, entry.root))
    ]
    return json.dumps({"schema": FORMAT_VERSION, "files": files}, indent=1) + "\n"


def catalog_from_json(text: bytes, origin: str) -> list[Entry]:
    try:
        document = json.loads(text, object_pairs_hook=_printable_object)
        schema = document["schema"]
        if schema in (1, FORMAT_VERSION):
            rows = map(_from_format_1, document["files"]) if schema == 1 else document["files"]
            return [_read_entry(row, origin) for row in rows]
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{origin} is damaged or is not an archwheel catalog ({error!r}); "
            "check the address, or restore the file from a backup"
        ) from error
    raise InputError(
        f"{origin} has format {schema!r} and this archwheel reads formats 1 to {FORMAT_VERSION}; "
        "upgrade archwheel"
    )


def _printable_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A catalog comes over the network, and its text reaches the terminal.
    for key, value in pairs:
        for item in (key, *(value if isinstance(value, list) else [value])):
            if isinstance(item, str) and not item.isprintable():
                raise ValueError(f"control characters in {item!r}")
    return dict(pairs)


def _from_format_1(row: dict[str, Any]) -> dict[str, Any]:
    """There the version alone gave the root."""
    line, _, gpus = (version_of(row["filename"]).local or TOOLS_ROOT).partition(".")
    root = line if gpus in ("", FAT) else f"{line}/{gpus}"
    added = {"shares_name": False, "upload_time": None, "variant": None}
    return row | added | {"root": root, "requires": [], "verdicts": {}}


def _read_entry(row: dict[str, Any], origin: str) -> Entry:
    # Everything that ends up in a path or a command is parsed here, where a fault can be named.
    project_of(row["filename"])
    manifest = None
    if _matching(ROOT, row["root"]) != TOOLS_ROOT:
        manifest = Manifest.from_json(json.dumps(row["manifest"]), f"{row['filename']} in {origin}")
        stack = manifest.stack
        for version in filter(None, (stack.torch, stack.min_torch, stack.torch_below, stack.cuda)):
            Version(version)
    variant = VariantCopy(**row["variant"]) if manifest and row["variant"] else None
    if variant:
        _matching(_FILE_NAME, variant.filename)
    return Entry(
        filename=row["filename"],
        sha256=_matching(_SHA256, row["sha256"]),
        size=int(row["size"]),
        requires_python=str(SpecifierSet(row["requires_python"])),
        metadata_sha256=row["metadata_sha256"],
        manifest=manifest,
        min_driver=None if row["min_driver"] is None else int(row["min_driver"]),
        yanked=None if row["yanked"] is None else str(row["yanked"]),
        requires=tuple(str(Requirement(each)) for each in row["requires"]),
        verdicts={Sm.from_dotted(sm): word and str(word) for sm, word in row["verdicts"].items()},
        shares_name=bool(row["shares_name"]),
        variant=variant,
        upload_time=row["upload_time"] and str(row["upload_time"]),
        published_root=row["root"],
    )


def _matching(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(f"{text!r} cannot stand here")
    return text
