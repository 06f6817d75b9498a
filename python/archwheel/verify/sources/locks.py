"""The wheels that uv.lock or pylock.toml has for one Python and CPU."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from archwheel.errors import InputError
from archwheel.verify.names import printable
from archwheel.verify.sources.download import Link
from archwheel.verify.sources.selection import Selection

Table = Mapping[str, Any]

_UV_LOCK_VERSION = 1
# uv tells conflicting extras apart by a name such as extra-3-app-cu128.
_CONFLICT = re.compile(r"extra (==|!=) ['\"]([^'\"]*)['\"]")


@dataclass
class Locked:
    wheels: list[Link] = field(default_factory=list)
    # Packages that would have to be built.
    sources: list[str] = field(default_factory=list)
    # The extras and groups that it offers.
    offered: set[str] = field(default_factory=set)


def read_lock(text: str, path: Path, selection: Selection) -> Locked:
    try:
        lock = tomllib.loads(text)
        if "lock-version" in lock:
            locked = _from_pylock(lock, path.parent, selection)
        elif "package" in lock and "version" in lock:
            locked = _UvLock(lock, path.parent, selection).select()
        else:
            raise InputError(
                f"cannot read {path}: it is neither a uv.lock nor a pylock.toml; "
                "export one of those, or a requirements.txt"
            )
    except InputError:
        raise
    except pylock.PylockSelectError as error:
        cause = printable(f"{path} has nothing for {selection} ({error})")
        raise InputError(f"{cause}; state the right --python and --cpu") from error
    except (
        pylock.PylockValidationError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(printable(f"cannot read {path}: {cause}; lock again")) from error
    if unknown := sorted(set(selection.extras) - locked.offered):
        offered = ", ".join(sorted(locked.offered)) or "none"
        raise InputError(printable(f"{path} has no extra or group {unknown[0]}; it has {offered}"))
    return locked


def _link(url: str | None, path: str | None, folder: Path, sha256: str | None) -> Link:
    return Link(url or (folder / (path or "")).absolute().as_uri(), sha256)


def _from_pylock(document: Table, folder: Path, selection: Selection) -> Locked:
    lock = pylock.Pylock.from_dict(document)
    extras, groups = set(map(str, lock.extras or ())), set(lock.dependency_groups or ())
    locked = Locked(offered=extras | groups)
    for package, file in lock.select(
        environment=selection.markers,
        tags=selection.tags,
        extras=extras.intersection(selection.extras),
        dependency_groups={*(lock.default_groups or ()), *groups.intersection(selection.extras)},
    ):
        if isinstance(file, pylock.PackageWheel | pylock.PackageArchive):
            link = _link(file.url, file.path, folder, file.hashes.get("sha256"))
            if isinstance(file, pylock.PackageWheel) or link.file_name.endswith(".whl"):
                locked.wheels.append(link)
                continue
        # A folder is the user's own project.
        if not isinstance(file, pylock.PackageDirectory):
            locked.sources.append(f"{package.name} {package.version or ''}".rstrip())
    return locked


class _UvLock:
    """What `uv sync` would install."""

    def __init__(self, lock: Table, folder: Path, selection: Selection) -> None:
        if lock["version"] != _UV_LOCK_VERSION:
            raise InputError(
                f"version {lock['version']!r} of uv.lock is unknown; "
                "run `uv export -o pylock.toml`, and verify that file"
            )
        self._lock, self._folder, self._selection = lock, folder, selection
        self._markers = {name: str(value) for name, value in selection.markers.items()}
        self._ranks = {tag: rank for rank, tag in enumerate(selection.tags)}
        self._packages: list[Table] = lock["package"]
        members = lock.get("manifest", {}).get("members", ())
        self._roots = [
            package
            for package in self._packages
            if package["name"] in members or "." in package.get("source", {}).values()
        ]
        self._chosen = {"dev", *selection.extras}
        self._active = {
            f"{kind}-{len(root['name'])}-{root['name']}-{name}"
            for root in self._roots
            for kind in ("extra", "group")
            for name in self._chosen
        }

    def select(self) -> Locked:
        required = self._lock.get("requires-python", "")
        if self._markers["python_full_version"].rstrip("+") not in SpecifierSet(
            required, prereleases=True
        ):
            raise pylock.PylockSelectError(f"it is for Python {required}")
        locked = Locked(offered={name for root in self._roots for name in _optional(root)})
        for package in self._installed():
            source = package.get("source", {})
            if wheel := self._best_wheel(package):
                locked.wheels.append(wheel)
            elif "sdist" in package or "git" in source:
                locked.sources.append(f"{package['name']} {package.get('version', '')}".rstrip())
            elif source.keys().isdisjoint(("editable", "virtual", "directory")):
                raise pylock.PylockSelectError(f"no wheel of {package['name']} fits")
        return locked

    def _installed(self) -> Iterator[Table]:
        pending: list[Table] = [{**root, "extra": self._chosen} for root in self._roots]
        if not pending:  # The lock of a script has no project.
            pending += filter(self._is_for_here, self._packages)
        seen: set[tuple[int, str | None]] = set()
        for edge in pending:
            if not self._holds(edge.get("marker")):
                continue
            package = self._package_of(edge)
            parts: dict[str | None, Any] = {None: package.get("dependencies", ())}
            parts.update(_optional(package).items())
            for extra in (None, *edge.get("extra", ())):
                if (id(package), extra) not in seen:
                    seen.add((id(package), extra))
                    pending += parts.get(extra, ())
                    yield from [package] if extra is None else []

    def _package_of(self, edge: Table) -> Table:
        """An edge has a version and a source only where its name is not enough."""
        keys = [key for key in ("name", "version", "source") if key in edge]
        for package in self._packages:
            if all(package.get(key) == edge[key] for key in keys):
                return package
        raise KeyError(edge["name"])

    def _is_for_here(self, package: Table) -> bool:
        return any(map(self._holds, package.get("resolution-markers", [None])))

    def _holds(self, marker: str | None) -> bool:
        def settled(match: re.Match[str]) -> str:
            return (
                "os_name != ''"
                if (match[2] in self._active) == (match[1] == "==")
                else "os_name == ''"
            )

        return marker is None or Marker(_CONFLICT.sub(settled, marker)).evaluate(self._markers)

    def _best_wheel(self, package: Table) -> Link | None:
        source = package.get("source", {})
        ranked: list[tuple[int, Link]] = []
        for wheel in package.get("wheels", ()):
            algorithm, _, digest = wheel.get("hash", "").partition(":")
            path = source.get("path") or f"{source.get('registry')}/{wheel.get('path')}"
            link = _link(
                wheel.get("url"), path, self._folder, digest if algorithm == "sha256" else None
            )
            tags = parse_wheel_filename(link.file_name)[3]
            ranked += ((self._ranks[tag], link) for tag in tags if tag in self._ranks)
        return min(ranked, key=lambda each: each[0])[1] if ranked else None


def _optional(package: Table) -> dict[str, list[Table]]:
    both = package.get("dev-dependencies", {}) | package.get("optional-dependencies", {})
    return {canonicalize_name(name): edges for name, edges in both.items()}
