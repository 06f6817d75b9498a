"""The file system that an input lives in: this machine's, or one that is only described."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from archwheel.binary import limits
from archwheel.binary.buffer import FormatError
from archwheel.verify.sources.member import Member, Source

# As in Linux.
_MOST_LINKS = 40
_MOST_FOLDERS_DEEP = 256


class Tree(ABC):
    """Locations are absolute paths. What is absent or unreadable is empty, and never an error."""

    @abstractmethod
    def file(self, location: str) -> Member | None: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def real(self, location: str) -> str:
        """With every link followed."""

    def text(self, location: str) -> str:
        member = self.file(location)
        try:
            return member.read(limits.MAX_MANIFEST_BYTES).decode(errors="replace") if member else ""
        except (FormatError, OSError):
            return ""

    def glob(self, folder: str, pattern: str) -> list[str]:
        found = [folder.rstrip("/")]
        for part in filter(None, pattern.split("/")):
            found = [
                f"{at}/{name}"
                for at in found
                for name in self.names(at or "/")
                if fnmatchcase(name, part)
            ]
        return found


class DiskTree(Tree):
    def file(self, location: str) -> Member | None:
        # Path's method raises on an over-long name and in a closed folder.
        is_file = os.path.isfile(location)  # noqa: PTH113
        return Member(location, Path(location), location) if is_file else None

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(each.name for each in Path(folder).iterdir())
        except (OSError, ValueError):
            return []

    def real(self, location: str) -> str:
        return os.path.realpath(location)


@dataclass
class Folder:
    # A str is a symbolic link's target, and None a file that was not worth unpacking.
    entries: dict[str, "Folder | Source | str | None"] = field(default_factory=dict)


class MemoryTree(Tree):
    """No name or link from outside ever reaches the real file system."""

    def __init__(self) -> None:
        self._root = Folder()

    def file(self, location: str) -> Member | None:
        entry = self._follow(location)[1]
        if entry is None or isinstance(entry, Folder):
            return None
        return Member(location, entry, location)

    def names(self, folder: str) -> list[str]:
        entry = self._follow(folder)[1]
        return sorted(entry.entries) if isinstance(entry, Folder) else []

    def real(self, location: str) -> str:
        return self._follow(location)[0]

    def folder(self, location: str) -> Folder:
        """Made if need be, in the place of any file that is in its way."""
        parts = [part for part in self.real(location).split("/") if part]
        if len(parts) > _MOST_FOLDERS_DEEP:
            raise FormatError(f"its folders nest past the limit of {_MOST_FOLDERS_DEEP}")
        folder = self._root
        for part in parts:
            inner = folder.entries.get(part)
            if not isinstance(inner, Folder):
                inner = folder.entries[part] = Folder()
            folder = inner
        return folder

    def put(self, location: str, entry: Source | str | None) -> None:
        parent, name = posixpath.split(location)
        self.folder(parent).entries[name] = entry

    def put_folder(self, location: str) -> None:
        """One that is there keeps its files. A link of that name is replaced, and not followed."""
        parent, name = posixpath.split(location)
        if not isinstance((entries := self.folder(parent).entries).get(name), Folder):
            entries[name] = Folder()

    def files(self) -> Iterator[Member]:
        """Each under its real location, and none through a symbolic link."""
        pending = [("", self._root)]
        while pending:
            at, folder = pending.pop()
            for name, entry in folder.entries.items():
                if isinstance(entry, Folder):
                    pending.append((f"{at}/{name}", entry))
                elif entry is not None and not isinstance(entry, str):
                    yield Member(f"{at}/{name}"[1:], entry, f"{at}/{name}")

    def _follow(self, location: str) -> tuple[str, Folder | Source | None]:
        ahead, links = location.split("/")[::-1], 0
        trail: list[tuple[str, Folder | Source | None]] = [("", self._root)]
        while ahead:
            part, here = ahead.pop(), trail[-1][1]
            if part == "..":
                trail = trail[:-1] or trail
            elif part not in ("", "."):
                entry = here.entries.get(part) if isinstance(here, Folder) else None
                if not isinstance(entry, str):
                    trail.append((part, entry))
                elif (links := links + 1) > _MOST_LINKS:
                    trail.append((part, None))
                else:
                    ahead += entry.split("/")[::-1]
                    trail = trail[:1] if entry.startswith("/") else trail
        return "/".join(name for name, _ in trail) or "/", trail[-1][1]
