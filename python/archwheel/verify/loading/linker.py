"""Finds the libraries that one library needs, in the order that glibc's loader looks."""

import mmap
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from archwheel.binary.buffer import FormatError
from archwheel.binary.elf import Elf
from archwheel.verify.loading import families
from archwheel.verify.loading.linkage import Linkage, read_linkage
from archwheel.verify.sources.contents import LIBRARY_NAME
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment
from archwheel.verify.sources.member import Member, Source

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_LOADS_BY_HAND = re.compile(r"CDLL|LoadLibrary|load_library|dlopen")
# What `import torch` loads. The symbols of the first become global.
_TORCH_ENTRIES = ("libtorch_global_deps.so", "libtorch_python.so")
_NVIDIA_FOLDERS = (
    "nvidia/*/lib",
    "nvidia/*/*/lib",
    "cusparselt/lib",
    "cutensor/lib",
    "tensorrt*libs",
)
_ONE_LINE = re.compile(r"/nvidia/cu\d+/")


class Loaded(NamedTuple):
    member: Member
    linkage: Linkage

    @property
    def name(self) -> str:
        return posixpath.basename(self.member.location)


@dataclass
class Closure:
    """A library and all that loading it brings in."""

    libraries: list[Loaded]
    by_name: dict[str, Loaded] = field(default_factory=dict)
    # Each name that was not found, with the first library that needs it.
    absent: dict[str, Loaded] = field(default_factory=dict)


def is_under_torch(library: Loaded, owner: Distribution) -> bool:
    """Whether torch is imported before it is loaded."""
    return families.links_torch(library.linkage) or owner.requirement("torch") is not None


class Linker:
    def __init__(self, environment: Environment, known: dict[Source, Linkage | None]) -> None:
        """`known` has the libraries that were read already. Others are read on first use."""
        self.environment, self._tree, self._known = environment, environment.tree, known
        self._at: dict[str, Loaded | None] = {}
        self._owned: dict[Distribution, dict[str, str]] = {}

    def at(self, location: str) -> Loaded | None:
        if location not in self._at:
            member = self._tree.file(location)
            linkage = self._linkage(member.identity) if member else None
            self._at[location] = Loaded(member, linkage) if member and linkage else None
        return self._at[location]

    def closure(self, root: Loaded, owner: Distribution | None = None) -> Closure:
        """With `owner`, what that package and its dependencies load first counts too."""
        closure = Closure([root])
        python = None if root == self._program else self.interpreter
        program = python.libraries[0] if python else None
        inherited = {
            root.linkage: self._expanded(program, program.linkage.rpath) if program else []
        }
        for library in closure.libraries:
            rpath = [*self._expanded(library, library.linkage.rpath), *inherited[library.linkage]]
            for name in library.linkage.needed:
                if name in closure.by_name or name in closure.absent:
                    continue
                found = self._find(name, library, rpath, root, owner)
                if found is None:
                    closure.absent[name] = library
                    continue
                closure.by_name[name] = found
                if found.linkage not in inherited:
                    inherited[found.linkage] = rpath
                    closure.libraries.append(found)
        return closure

    @cached_property
    def _program(self) -> Loaded | None:
        path = self.environment.interpreter
        return self.at(self._tree.real(path)) if path else None

    @cached_property
    def interpreter(self) -> Closure | None:
        closure = self.closure(self._program) if self._program else None
        if closure and any(each.linkage.defines("Py_Initialize") for each in closure.libraries):
            return closure
        return None

    @cached_property
    def torch(self) -> list[Closure]:
        folder = self.environment.torch_folder
        entries = (self.at(f"{folder}/{name}") for name in _TORCH_ENTRIES if folder)
        return [self.closure(entry) for entry in entries if entry]

    def in_system(self, name: str, cpu: str) -> Loaded | None:
        if not self.environment.has_system:
            return None
        defaults = [f"/lib/{cpu}-linux-gnu", f"/usr/lib/{cpu}-linux-gnu", "/lib64", "/usr/lib64"]
        return self._first([*self._configured_folders, *defaults, "/lib", "/usr/lib"], name, cpu)

    def other_versions(self, name: str) -> list[str]:
        """Such as libcudart.so.13 for libcudart.so.12: torch's, else any that is installed."""
        stem = name.partition(".so")[0] + ".so."
        if self.torch:
            names = [each for closure in self.torch for each in closure.by_name]
        else:
            folders = [*self._nvidia_folders, *self.environment.library_path]
            folders += self._configured_folders if self.environment.has_system else []
            names = [each for folder in folders for each in self._tree.names(folder)]
        return sorted({each for each in names if each.startswith(stem) and each != name}, key=len)

    def libraries_of(self, distribution: Distribution) -> Mapping[str, str]:
        """Their locations, by file name."""
        if distribution not in self._owned:
            named = sorted(filter(LIBRARY_NAME.search, distribution.locations))
            self._owned[distribution] = {posixpath.basename(each): each for each in named}
        return self._owned[distribution]

    def _find(
        self, name: str, needer: Loaded, rpath: list[str], root: Loaded, owner: Distribution | None
    ) -> Loaded | None:
        if families.DRIVER_LIBRARY.match(name):
            return None  # A copy in an environment is a stub to link against.
        cpu, runpath = root.linkage.cpu, needer.linkage.runpath
        if "/" in name:
            return next(filter(None, map(self.at, self._expanded(needer, [name]))), None)
        under_torch = owner is not None and is_under_torch(root, owner)
        first = [self.interpreter, *(self.torch if under_torch else ())] if owner else []
        for closure in filter(None, first):
            if name in closure.by_name:
                return closure.by_name[name]
        folders = [*([] if runpath else rpath), *self.environment.library_path]
        folders += self._expanded(needer, runpath)
        if (torch := self.environment.torch_folder) and families.TORCH_LIBRARY.match(name):
            folders.append(torch)
        found = self._first(folders, name, cpu)
        if found is None and owner:
            found = self._loaded_by_package(name, root, owner)
        if found is None and (owner or posixpath.dirname(root.member.location) == torch):
            found = self._first(self._nvidia_folders_for(root, owner), name, cpu)
        return found or self.in_system(name, cpu)

    def _nvidia_folders_for(self, root: Loaded, owner: Distribution | None) -> list[str]:
        """Packages search them all. torch does so for its extensions, but for one CUDA line."""
        if owner is None or not families.links_torch(root.linkage):
            return self._nvidia_folders
        used = {
            posixpath.dirname(each.member.location) for at in self.torch for each in at.libraries
        }
        return [each for each in self._nvidia_folders if each in used or not _ONE_LINE.search(each)]

    def _loaded_by_package(self, name: str, root: Loaded, owner: Distribution) -> Loaded | None:
        """A library of the package or of a dependency, which its code may load first."""
        if (own := self.libraries_of(owner).get(name)) and (
            not root.linkage.is_extension or self._may_load_first(own, owner)
        ):
            return self.at(own)
        declared = self.environment.dependencies(owner)
        top = root.member.location.removeprefix(f"{owner.site}/").partition("/")[0]
        for other in self.environment.distributions:
            location = self.libraries_of(other).get(name) if other != owner else None
            if location and (other.key in declared or location.startswith(f"{owner.site}/{top}/")):
                return self.at(location)
        return None

    def _may_load_first(self, location: str, owner: Distribution) -> bool:
        name = posixpath.basename(location)
        for sibling in filter(None, map(self.at, self.libraries_of(owner).values())):
            folders = self._expanded(sibling, sibling.linkage.rpath + sibling.linkage.runpath)
            if name in sibling.linkage.needed and self._first(folders, name, sibling.linkage.cpu):
                return True
        sources = (each for each in sorted(owner.locations) if each.endswith(".py"))
        return any(_LOADS_BY_HAND.search(self._tree.text(each)) for each in sources)

    def _first(self, folders: Iterable[str], name: str, cpu: str) -> Loaded | None:
        candidates = (self.at(f"{folder}/{name}") for folder in folders)
        return next((each for each in candidates if each and each.linkage.cpu == cpu), None)

    def _expanded(self, library: Loaded, paths: Sequence[str]) -> list[str]:
        """Relative ones depend on the folder that Python is started in, and are left out."""
        origin = posixpath.dirname(library.member.location)
        expanded = (_ORIGIN.sub(lambda _: origin, path) for path in paths)
        return [posixpath.normpath(path) for path in expanded if path.startswith("/")]

    @cached_property
    def _nvidia_folders(self) -> list[str]:
        sites = self.environment.sites
        return [
            at for site in sites for each in _NVIDIA_FOLDERS for at in self._tree.glob(site, each)
        ]

    @cached_property
    def _configured_folders(self) -> list[str]:
        """Those that ldconfig puts in the loader's cache."""
        return list(self._configured("/etc/ld.so.conf", set()))

    def _configured(self, file: str, seen: set[str]) -> Iterator[str]:
        seen.add(file)
        for line in self._tree.text(file).splitlines():
            first, *rest = line.partition("#")[0].split() or [""]
            if first.startswith("/"):
                yield first.rstrip("/")
            for pattern in rest if first == "include" and len(seen) < 500 else ():
                for included in self._tree.glob("/", posixpath.join("/etc", pattern)):
                    yield from () if included in seen else self._configured(included, seen)

    def _linkage(self, source: Source) -> Linkage | None:
        if source not in self._known:
            self._known[source] = None
            if isinstance(source, Path):
                with (
                    suppress(FormatError, OSError, ValueError),
                    source.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
                ):
                    self._known[source] = read_linkage(Elf(data))
        return self._known[source]
