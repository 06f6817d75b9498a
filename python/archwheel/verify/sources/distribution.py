"""A Python distribution, as its metadata describes it."""

import csv
import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from archwheel.binary.buffer import FormatError
from archwheel.formats.platform_tag import LinuxTag, parse_linux_tag
from archwheel.verify.sources.tree import Tree

# Most of a record, and never looked up.
_INERT = (".pyc", ".h", ".hpp", ".cuh")


@dataclass(frozen=True)
class Distribution:
    name: str
    # Empty for the stand-in that owns whatever no package does.
    version: str = ""
    requires: tuple[str, ...] = ()
    # Those of its file name if it is a wheel, else those that the installer recorded.
    tags: tuple[str, ...] = ()
    wheel_name: str | None = None
    # The folder that it is installed in, and its files' locations.
    site: str = ""
    locations: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".rstrip()

    @cached_property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @cached_property
    def linux_tags(self) -> dict[str, LinuxTag]:
        platforms = (tag.rpartition("-")[2] for tag in self.tags)
        return {name: tag for name in platforms if (tag := parse_linux_tag(name))}

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Under every marker and extra."""
        parsed = []
        for line in self.requires:
            with suppress(InvalidRequirement, RecursionError):
                parsed.append(Requirement(line))
        return parsed

    def requirement(self, name: str) -> Requirement | None:
        """What it asks of another distribution, extras aside."""
        named = (each for each in self.requirements if canonicalize_name(each.name) == name)
        return next((each for each in named if "extra" not in str(each.marker)), None)


def distributions_in(tree: Tree, site: str) -> Iterator[Distribution]:
    for name in tree.names(site):
        if name.endswith((".dist-info", ".egg-info")):
            yield read_distribution(tree, posixpath.join(site, name))


def conda_packages_in(tree: Tree, prefix: str, site: str) -> Iterator[Distribution]:
    for file in tree.glob(prefix, "conda-meta/*.json"):
        with suppress(FormatError):
            yield read_conda_package(tree.text(file), site, prefix)


def read_conda_package(record: str, site: str, prefix: str = "") -> Distribution:
    """`record` is its info/index.json, or its file in conda-meta, which also lists what it owns."""
    try:
        index = json.loads(record)
        needs = (each.split()[0] for each in index.get("depends", ()))
        return Distribution(
            str(index["name"]),
            str(index["version"]),
            requires=tuple("torch" if each.startswith("pytorch") else each for each in needs),
            site=site,
            locations=frozenset(
                f"{prefix}/{each}" for each in index.get("files", ()) if not each.endswith(_INERT)
            ),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError("it has no sound info/index.json, so it is no conda package") from error


def read_distribution(
    tree: Tree, info: str, locations: Iterable[str] | None = None
) -> Distribution:
    """`info` is its .dist-info or .egg-info folder. By default its record says what it owns."""
    site, folder = posixpath.split(info)
    name, _, version = folder.rpartition(".")[0].partition("-")
    metadata = _headers(tree.text(f"{info}/METADATA") or tree.text(f"{info}/PKG-INFO"))
    return Distribution(
        name=str(metadata.get("Name") or name).strip(),
        version=str(metadata.get("Version") or version).strip(),
        requires=tuple(map(str, metadata.get_all("Requires-Dist", ()))),
        tags=tuple(map(str, _headers(tree.text(f"{info}/WHEEL")).get_all("Tag", ()))),
        site=site,
        locations=frozenset(_recorded(tree, info) if locations is None else locations),
    )


def _headers(text: str) -> Message:
    return HeaderParser().parsestr(text.partition("\n\n")[0])


def _recorded(tree: Tree, info: str) -> Iterator[str]:
    site = posixpath.dirname(info)
    with suppress(csv.Error):
        for row in filter(None, csv.reader(tree.text(f"{info}/RECORD").splitlines())):
            if not row[0].endswith(_INERT):
                yield posixpath.normpath(posixpath.join(site, row[0]))
    for line in tree.text(f"{info}/installed-files.txt").splitlines():
        yield posixpath.normpath(posixpath.join(info, line))
