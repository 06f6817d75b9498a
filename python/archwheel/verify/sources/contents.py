"""An input's files, sorted into libraries, device images and manifests."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from archwheel.binary import elf, fatbin, limits, pe
from archwheel.binary.buffer import FormatError
from archwheel.errors import InputError
from archwheel.formats.manifest import Manifest, find_manifest, library_path
from archwheel.verify.alternatives import without_cpu
from archwheel.verify.names import printable
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment
from archwheel.verify.sources.member import Member, Source, reading
from archwheel.verify.sources.tree import DiskTree

LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")

_TABLE_MANIFEST = "/_native/manifest.json"
_WINDOWS_LIBRARY = (".dll", ".pyd")
_LINKER_SCRIPT = re.compile(rb"/\* GNU ld|INPUT ?\(|GROUP ?\(|OUTPUT_FORMAT")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# Their kernels come as ELF files that call themselves shared libraries.
_OTHER_GPUS = elf.EM_AMDGPU, elf.EM_INTELGT
# Most of any wheel or environment, and never worth opening.
_NOT_BINARY = (".py", ".pyi", ".pyc", ".h", ".hpp", ".cuh", ".inl", ".cu", ".cpp", ".json", ".txt")


@dataclass
class Input:
    name: str
    # The wheel's file name, if it is one.
    wheel_name: str | None = None
    libraries: list[Member] = field(default_factory=list)
    # Cubins and fatbins that are files of their own, which host code loads by name.
    loose_images: list[Member] = field(default_factory=list)
    # Those of kernel tables, by the path of the library that each describes.
    manifests: dict[str, Manifest] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Packages that it names only as source code.
    unread: list[str] = field(default_factory=list)
    # The last has no site, and takes the files that lie in none.
    environments: Sequence[Environment] = ()
    # Owns what no record lists, as in an editable installation.
    default_owner: Distribution | None = None

    @property
    def distributions(self) -> list[Distribution]:
        """Those with a library or a device image."""
        owners = dict.fromkeys(self._owners.values()) or [self.distribution_of("")]
        return sorted(owners, key=lambda each: (each.key, each.site))

    def distribution_of(self, path: str) -> Distribution:
        return self._owners.get(path) or self.default_owner or Distribution(self.name)

    def environment_of(self, member: Member) -> Environment:
        homes = {
            folder.rstrip("/") + "/": each
            for each in reversed(self.environments)
            for folder in (*each.sites[:1], each.prefix)
            if folder is not None
        }
        nearest = max(filter(member.location.startswith, homes), key=len, default=None)
        return homes[nearest] if nearest else self.environments[-1]

    @cached_property
    def _owners(self) -> dict[str, Distribution]:
        files = {each.path: each for each in self.libraries + self.loose_images}
        files |= {name: members[0] for name, members in self.loose_libraries.items()}
        return {path: self.owner_of(member) for path, member in files.items()}

    @cached_property
    def loose_libraries(self) -> dict[str, list[Member]]:
        """Each distribution's loose images count as one library, named after their folder."""
        by_owner: dict[Distribution, list[Member]] = {}
        for member in self.loose_images:
            by_owner.setdefault(self.owner_of(member), []).append(member)
        named: dict[str, list[Member]] = {}
        for members in by_owner.values():
            named.setdefault(_loose_name(members), []).extend(members)
        return named

    def owner_of(self, member: Member) -> Distribution:
        owner = self.environment_of(member).owner(member.location)
        return owner or self.default_owner or Distribution(self.name)


def _loose_name(members: Sequence[Member]) -> str:
    if len(members) == 1:
        return members[0].path
    folder = posixpath.commonpath([member.path.lstrip("/") for member in members])
    return str(PurePosixPath(folder, "(cubin and fatbin files)"))


def worth_opening(name: str) -> bool:
    return not name.endswith(_NOT_BINARY) or name.endswith("manifest.json")


def distinct(members: Iterable[Member]) -> list[Member]:
    """Of several names of one file, the first."""
    by_identity: dict[Source, Member] = {}
    for member in members:
        by_identity.setdefault(member.identity, member)
    return list(by_identity.values())


def is_device_image(head: bytes) -> bool:
    is_cubin = head.startswith(elf.MAGIC) and head[18:20] == elf.EM_CUDA.to_bytes(2, "little")
    return is_cubin or head.startswith(fatbin.MAGIC)


def sort_members(found: Input, members: Iterable[Member]) -> Input:
    for_macos, for_windows = None, []
    machines: dict[Member, int] = {}
    wanted = (member for member in members if worth_opening(member.path))
    for member in sorted(wanted, key=lambda member: member.path):
        if member.location.endswith(_TABLE_MANIFEST):
            add_manifest(found, member)
            continue
        with reading(found.name, member):
            head = member.head()
            if is_device_image(head):
                found.loose_images.append(member)
            elif head.startswith(elf.MAGIC_64_LITTLE):
                kind, machine = (int.from_bytes(head[at : at + 2], "little") for at in (16, 18))
                if kind != elf.ET_REL and machine not in _OTHER_GPUS:
                    machines[member] = machine
            elif member.path.lower().endswith(_WINDOWS_LIBRARY):
                if not head.startswith(pe.MAGIC):
                    found.notes.append(f"{member.path} is not a Windows library, and was not read")
                else:
                    for_windows.append(member)
            elif member.path.endswith(".dylib") or head.startswith(_MACH_O):
                for_macos = member
            elif LIBRARY_NAME.search(member.path):
                if not head.startswith(elf.MAGIC) and not _is_text(head):
                    raise FormatError("it is named as a library but is not an ELF file")
                # Any system has dozens of those.
                if not (_LINKER_SCRIPT.match(head) and found.environment_of(member).has_system):
                    found.notes.append(f"{member.path} is not a 64-bit library, and was not read")
    found.libraries += _without_cross_builds(found, machines)
    # Packages for Linux often carry helpers for Windows, which are data to them.
    found.libraries += [
        each for each in for_windows if not found.libraries or _is_alone(found, each)
    ]
    if for_macos and not found.libraries and not found.loose_images:
        raise InputError(
            printable(f"cannot read {found.name}: {for_macos.path} is for macOS")
            + ", which has no CUDA; verify the Linux or Windows wheel"
        )
    return found


def add_manifest(found: Input, member: Member) -> None:
    """If it is one: another project may have a file of that name."""
    folder = posixpath.dirname(member.location)
    package = PurePosixPath(folder).parent.name
    beside = found.environment_of(member).tree.names(folder)
    if find_manifest(f"{package}/_native/{name}" for name in beside) is None:
        return
    with reading(found.name, member):
        text = member.read(limits.MAX_MANIFEST_BYTES)
    library = PurePosixPath(member.path).with_name(posixpath.basename(library_path(package)))
    origin = printable(f"{member.path} in {found.name}")
    found.manifests[str(library)] = Manifest.from_json(text, origin)


def _without_cross_builds(found: Input, machines: Mapping[Member, int]) -> Iterator[Member]:
    """A wheel for one CPU may also carry its libraries for another, to cross-compile against."""
    builds: dict[tuple[Distribution, str], list[Member]] = {}
    for member in machines if len(set(machines.values())) > 1 else ():
        name = without_cpu(posixpath.basename(member.path))
        builds.setdefault((found.owner_of(member), name), []).append(member)
    spare: set[Member] = set()
    for (owner, _), members in builds.items():
        cpus = {tag.cpu for tag in owner.linux_tags.values()}
        others = [each for each in members if elf.CPU_NAMES.get(machines[each]) not in cpus]
        spare.update(others if len(others) < len(members) else ())
    return (member for member in machines if member not in spare)


def _is_alone(found: Input, member: Member) -> bool:
    """Outside any installed package, as in a folder of builds for several systems."""
    environment = found.environment_of(member)
    return isinstance(environment.tree, DiskTree) and not (environment.sites or environment.prefix)


def _is_text(head: bytes) -> bool:
    """A linker script, or a symbolic link as zip stores it."""
    return bool(head) and all(byte >= 32 or byte in b"\t\r\n" for byte in head)
