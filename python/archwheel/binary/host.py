"""What a host library needs from the machine that loads it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from archwheel.binary.buffer import Buffer, search
from archwheel.binary.elf import CPU_NAMES, STB_WEAK, Elf

Version = tuple[int, ...]

LOADS_KERNELS = re.compile(r"cuModuleLoad|cu(da)?LibraryLoad|nvrtcCompileProgram")
# NVRTC, and the bitcode that XLA, Triton and other compilers built on LLVM link kernels with.
_COMPILER_FILES = (b"libnvrtc.so", b"nvrtc64_", b"libdevice.10.bc")
# A compiler that opens the driver by hand names a loader. It writes PTX, or runs LLVM or nvcc.
_LOADERS = (b"cuModuleLoadData", b"cuLibraryLoad")
_CODE_MAKERS = (b".address_size 64", b"nvptx64", b"--cubin")
# Some linkers leave the compiler's sections of strings apart.
_TEXT_SECTIONS = (".rodata", ".rodata.str1.1", ".rodata.str1.8", ".rodata.str1.16")
_GLIBC = re.compile(r"GLIBC_(\d{1,4})\.(\d{1,4})")
_PACKED_RELOCATIONS, _GLIBC_WITH_PACKED_RELOCATIONS = "GLIBC_ABI_DT_RELR", (2, 36)


class HostNeeds(NamedTuple):
    cpu: str
    # None if the CUDA runtime is linked in, or not used.
    cudart: str | None
    glibc: Version | None


def host_needs(elf: Elf) -> HostNeeds:
    names = [need.version for need in elf.version_needs.values()]
    glibc = [(int(match[1]), int(match[2])) for match in map(_GLIBC.match, names) if match]
    if _PACKED_RELOCATIONS in names:
        glibc.append(_GLIBC_WITH_PACKED_RELOCATIONS)
    return HostNeeds(
        cpu=CPU_NAMES.get(elf.machine, f"machine {elf.machine}"),
        cudart=next((name for name in elf.needed if name.startswith("libcudart")), None),
        glibc=max(glibc, default=None),
    )


def makes_kernels(elf: Elf) -> bool:
    """Whether it compiles kernels at run time, or loads some that are in no fatbin of its own."""
    imports = (symbol.name for symbol in elf.dynamic_symbols if not symbol.defined)
    if any(map(LOADS_KERNELS.match, imports)):
        return True
    sections = filter(None, map(elf.section, _TEXT_SECTIONS))
    return names_a_compiler(elf.data, [(each.offset, each.size) for each in sections])


def names_a_compiler(data: Buffer, spans: Sequence[tuple[int, int]]) -> bool:
    """`spans` has the offset and size of each section with strings."""

    def names_any(texts: Sequence[bytes]) -> bool:
        return any(
            search(data, text, at, min(at + size, len(data))) >= 0
            for text in texts
            for at, size in spans
        )

    return names_any(_COMPILER_FILES) or (names_any(_LOADERS) and names_any(_CODE_MAKERS))


def unbound_imports(elf: Elf) -> list[str]:
    """The symbols that it must find at load time, and that no versioned library is known to have.

    The linker gives an import a version only when it saw the definition.
    """
    versions = dict(enumerate(elf.symbol_versions))
    return [
        symbol.name
        for index, symbol in enumerate(elf.dynamic_symbols)
        if symbol.name
        and not symbol.defined
        and symbol.binding != STB_WEAK
        and versions.get(index) not in elf.version_needs
    ]
