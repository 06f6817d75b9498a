"""What the dynamic loader reads of one library."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from archwheel.binary import elf as elf_format
from archwheel.binary.buffer import text_at, unpack
from archwheel.binary.elf import Elf, VersionNeed
from archwheel.binary.host import Version, host_needs

Hashes = NDArray[np.int64]

_DT_RPATH, _DT_RUNPATH, _DT_FLAGS_1, _DF_1_PIE = 15, 29, 0x6FFFFFFB, 0x08000000
_PT_GNU_STACK = 0x6474E551
_SHT_GNU_VERDEF = 0x6FFFFFFD
_DEFINITION, _DEFINITION_NAME = Struct("<12xII"), Struct("<I")


@dataclass(frozen=True, eq=False)
class Linkage:
    cpu: str
    glibc: Version | None
    is_program: bool
    is_extension: bool
    has_device_code: bool
    soname: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    # Weak ones left out. Each with the version that the linker saw it in, if any.
    imports: Mapping[str, VersionNeed | None]
    needed_versions: tuple[VersionNeed, ...]
    defined_versions: frozenset[str]
    # Sorted hashes: an environment's exported names would take hundreds of MB.
    exports: Hashes
    has_executable_stack: bool = False

    def exports_each(self, names: Hashes) -> NDArray[np.bool_]:
        if not len(self.exports):
            return np.zeros(len(names), bool)
        nearest = np.searchsorted(self.exports, names).clip(max=len(self.exports) - 1)
        return np.asarray(self.exports[nearest] == names)

    def defines(self, name: str) -> bool:
        return bool(self.exports_each(hashes([name]))[0])


def hashes(names: Iterable[str]) -> Hashes:
    """Equal in this process and in those forked from it."""
    return np.fromiter(map(hash, names), np.int64)


def read_linkage(elf: Elf) -> Linkage:
    symbols, needs = elf.dynamic_symbols, host_needs(elf)
    exported = [
        each.name for each in symbols if each.defined and each.binding != elf_format.STB_LOCAL
    ]
    versions = dict(enumerate(elf.symbol_versions))
    flags = next((value for tag, value in elf.dynamic if tag == _DT_FLAGS_1), 0)
    return Linkage(
        cpu=needs.cpu,
        glibc=needs.glibc,
        is_program=elf.type != elf_format.ET_DYN or bool(flags & _DF_1_PIE),
        is_extension=any(name.startswith(("PyInit_", "PyModExport_")) for name in exported),
        has_device_code=elf.section(".nv_fatbin") is not None,
        soname=elf.soname,
        needed=tuple(elf.needed),
        rpath=_folders(elf, _DT_RPATH),
        runpath=_folders(elf, _DT_RUNPATH),
        imports={
            each.name: elf.version_needs.get(versions.get(index, 0))
            for index, each in enumerate(symbols)
            if each.name and not each.defined and each.binding == elf_format.STB_GLOBAL
        },
        needed_versions=tuple(elf.version_needs.values()),
        defined_versions=frozenset(_defined_versions(elf)),
        exports=np.sort(hashes(exported)),
        has_executable_stack=_has_executable_stack(elf),
    )


def _has_executable_stack(elf: Elf) -> bool:
    flags = [segment.flags for segment in elf.segments if segment.type == _PT_GNU_STACK]
    # On x86-64 that is the default, for a file that does not say.
    return bool(flags[-1] & elf_format.PF_X) if flags else elf.machine == elf_format.EM_X86_64


def _folders(elf: Elf, tag: int) -> tuple[str, ...]:
    return tuple(each for path in elf.dynamic_names(tag) for each in path.split(":") if each)


def _defined_versions(elf: Elf) -> Iterator[str]:
    for section in elf.sections_of_type(_SHT_GNU_VERDEF)[:1]:
        table, names = elf.contents(section), elf.contents(elf.section_at(section.link))
        at = 0
        for _ in range(min(section.info, len(table) // _DEFINITION.size)):
            first, following = unpack(_DEFINITION, table, at, "a version")
            (name,) = unpack(_DEFINITION_NAME, table, at + first, "a version")
            yield text_at(names, name, len(names))
            at += following
