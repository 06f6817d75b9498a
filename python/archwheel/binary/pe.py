"""Windows libraries. Their fatbins are those of Linux, in sections with shorter names."""

import re
from collections.abc import Iterator
from struct import error as StructError
from typing import Any

from archwheel.binary.buffer import Buffer, FormatError
from archwheel.binary.fatbin import LINKED_SECTION, RELOCATABLE_SECTION, Fatbin, fatbins_in_sections
from archwheel.binary.host import HostNeeds, names_a_compiler

MAGIC = b"MZ"

_CPU_NAMES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "x86"}
# A section's name has room for 8 bytes.
_FULL_NAMES = {name[:8].encode(): name for name in (LINKED_SECTION, RELOCATABLE_SECTION)}
_CUDART = re.compile(r"cudart64_\d+\.dll", re.IGNORECASE)


def read_windows_library(data: Buffer) -> tuple[HostNeeds, list[Fatbin]]:
    library = _parse(data)
    needed = (each.dll.decode("latin-1") for each in getattr(library, "DIRECTORY_ENTRY_IMPORT", ()))
    machine = library.FILE_HEADER.Machine
    cpu = _CPU_NAMES.get(machine, f"machine {machine}")
    needs = HostNeeds(cpu, next(filter(_CUDART.fullmatch, needed), None), None)
    return needs, fatbins_in_sections(data, _data_sections(library))


def makes_kernels(data: Buffer) -> bool:
    """The names of the libraries that it imports lie among its strings."""
    sections = _data_sections(_parse(data))
    spans = [(offset, size) for name, offset, size in sections if name in (".rdata", ".idata")]
    return names_a_compiler(data, spans)


def _parse(data: Buffer) -> Any:
    import pefile  # Its tables take a while to build, and most inputs have no use for them.

    try:
        library = pefile.PE(data=data, fast_load=True)
        imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
        library.parse_data_directories([imports], import_dllnames_only=True)
    except (pefile.PEFormatError, StructError, ValueError, AttributeError, IndexError) as error:
        raise FormatError(f"it is a truncated or corrupt Windows library ({error})") from error
    if len(library.sections) != library.FILE_HEADER.NumberOfSections:
        raise FormatError("its table of sections is truncated or corrupt")
    return library


def _data_sections(library: Any) -> Iterator[tuple[str, int, int]]:
    for section in library.sections:
        if not section.IMAGE_SCN_MEM_EXECUTE and section.SizeOfRawData:
            name = _FULL_NAMES.get(section.Name, section.Name.rstrip(b"\0").decode("latin-1"))
            size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
            yield name, section.PointerToRawData, size
