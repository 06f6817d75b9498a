"""Which kernels each variant launches, from the relocations of the build's object files.

With `-ffunction-sections -fdata-sections` each function and variable is a section, and relocations
are the edges between them, so nothing is disassembled.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from archwheel.binary import elf
from archwheel.binary.buffer import FormatError
from archwheel.binary.trace import records
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.results import TracedVariant
from archwheel.errors import InputError


class _Section(NamedTuple):
    file: int
    number: int


class _Place(NamedTuple):
    section: _Section
    offset: int


def trace_objects(paths: Iterable[Path]) -> tuple[TracedVariant, ...]:
    """Every variant in the object files that together make one library."""
    linker = _Linker()
    paths = list(paths)
    # All definitions must be known before any reference is resolved.
    for stage in (linker.read_symbols, linker.read_references):
        for number, path in enumerate(paths):
            try:
                stage(number, path)
            except (OSError, FormatError) as error:
                raise InputError(f"cannot trace {path}: {error}; compile it again") from error
    return linker.variants()


class _Linker:
    def __init__(self) -> None:
        self._files: list[elf.Elf] = []
        self._globals: dict[str, _Place] = {}
        self._kernels: dict[_Section, dict[int, str]] = defaultdict(dict)
        self._edges: dict[_Section, set[_Section]] = defaultdict(set)
        self._launches: dict[_Section, list[tuple[str, int]]] = defaultdict(list)
        self._variants: list[tuple[records.VariantRecord, _Section]] = []

    def read_symbols(self, number: int, path: Path) -> None:
        file = elf.Elf(path.read_bytes())
        if file.type != elf.ET_REL:
            raise FormatError("it is not an object file")
        if any(section.name.startswith(".gnu.lto_") for section in file.sections):
            raise FormatError("link-time optimisation (-flto) hides its relocations")
        if any(section.name == ".text" and section.size for section in file.sections):
            raise FormatError("it was compiled without -ffunction-sections -fdata-sections")
        self._files.append(file)
        strings = _registered_strings(file)
        for symbol in file.symbols:
            if not symbol.defined:
                continue
            place = _Place(_Section(number, symbol.section), symbol.value)
            if symbol.binding == elf.STB_GLOBAL:
                self._globals[symbol.name] = place
            elif symbol.binding != elf.STB_LOCAL:
                self._globals.setdefault(symbol.name, place)
            if symbol.type == elf.STT_FUNC and (name := _kernel_name(symbol.name, strings)):
                self._kernels[place.section][place.offset] = name

    def read_references(self, number: int, _: Path) -> None:
        file = self._files[number]
        for table in file.sections_of_type(elf.SHT_RELA):
            patched, section = file.section_at(table.info), _Section(number, table.info)
            if not patched.flags & elf.SHF_ALLOC:
                continue
            targets = {
                row.offset: place
                for row in file.relocations(table)
                if (place := self._resolve(number, row))
            }
            self._edges[section].update(place.section for place in targets.values())
            if patched.flags & elf.SHF_WRITE:
                self._read_records(section, file.contents(patched), targets)

    def variants(self) -> tuple[TracedVariant, ...]:
        found = []
        for record, run in self._variants:
            sections = reachable(self._edges, [run])
            kernels = (name for each in sections for name in self._kernels[each].values())
            launches = (launch for each in sections for launch in self._launches[each])
            found.append(records.traced_variant(record, kernels, launches))
        return tuple(found)

    def _resolve(self, number: int, row: elf.Relocation) -> _Place | None:
        symbols = self._files[number].symbols
        if row.symbol >= len(symbols):
            raise FormatError("a relocation names a symbol that does not exist")
        symbol = symbols[row.symbol]
        if symbol.binding == elf.STB_LOCAL:
            return _Place(_Section(number, symbol.section), symbol.value + row.addend)
        return self._globals.get(symbol.name)

    def _read_records(self, section: _Section, data: bytes, targets: dict[int, _Place]) -> None:
        for launch in records.launch_records(data):
            place = targets.get(launch.kernel_field)
            name = place and self._kernels[place.section].get(place.offset)
            if not name:
                raise FormatError("a launch record names a function that is not a compiled kernel")
            self._launches[section].append((name, launch.shared_bytes))
        for variant in records.variant_records(data):
            if variant.run_field not in targets:
                raise FormatError(f"no object defines variant {variant.name} of {variant.op}")
            self._variants.append((variant, targets[variant.run_field].section))


def _kernel_name(function: str, strings: set[bytes]) -> str | None:
    """nvcc names a host stub after its kernel, but a template's stub is static: an "L" more."""
    marks = (mark.start() for mark in re.finditer(r"L\d", function))
    spellings = [function, *(function[:at] + function[at + 1 :] for at in marks)]
    return next((name for name in spellings if name.encode() in strings), None)


def _registered_strings(file: elf.Elf) -> set[bytes]:
    """The strings of a file that registers kernels; their names are among them."""
    if not any(symbol.name == "__cudaRegisterFunction" for symbol in file.symbols):
        return set()
    return {
        text
        for section in file.sections
        if section.name.startswith(".rodata")
        for text in file.contents(section).split(b"\0")
        if text
    }
