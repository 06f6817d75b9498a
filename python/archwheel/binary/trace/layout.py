"""A library as the loader would lay it out: its code, its functions and its relocated pointers."""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from archwheel.binary import elf
from archwheel.binary.buffer import FormatError, check_range

Addresses: TypeAlias = NDArray[np.int64]

# Imported symbols get addresses above any real one, far enough apart to leave room for an addend.
IMPORTS = 1 << 44
_IMPORT_STEP = 1 << 12
# An absolute address, a GOT slot and a PLT slot.
_SYMBOL_RELOCATIONS = {elf.EM_X86_64: (1, 6, 7), elf.EM_AARCH64: (257, 1025, 1026)}
# Version 1, with 32-bit offsets from the header: what every linker writes.
_UNWIND_HEADER = bytes([1, 0x1B, 0x03, 0x3B])
LONGEST_TEXT = 1 << 16
_LONGEST_PREFIX = 64
_WORD_BYTES = f"{string.ascii_letters}{string.digits}_".encode()


class Span(NamedTuple):
    start: int
    end: int


class Layout:
    def __init__(self, file: elf.Elf) -> None:
        self.file = file
        loaded = [s for s in file.sections if s.flags & elf.SHF_ALLOC and s.size]
        if any(section.address + section.size >= IMPORTS for section in loaded):
            raise FormatError("a section lies at an impossible address")
        if sum(s.size for s in loaded if s.type != elf.SHT_NOBITS) > len(file.data):
            raise FormatError("its sections overlap")
        for segment in file.segments:
            if segment.type == elf.PT_LOAD:
                check_range(file.data, segment.offset, segment.file_size, "a segment")
        code = [s for s in loaded if s.flags & elf.SHF_EXECINSTR and s.type != elf.SHT_NOBITS]
        self._sections = loaded
        self.code = _spans([s for s in code if not s.name.startswith(".plt")])
        self.plt = _spans([s for s in code if s.name.startswith(".plt")])
        self.got = _spans([s for s in loaded if s.name.startswith(".got")])
        self.fatbin_wrappers = _spans([s for s in loaded if s.name == ".nvFatBinSegment"])
        # Constants that hold pointers are in `data` too, since the loader has to write them.
        self.data = _spans([s for s in loaded if s.name.startswith((".data", ".bss"))])
        self.mutable = _spans([s for s in loaded if s.name in (".data", ".bss")])
        self.constants = _spans([s for s in loaded if s.name.startswith(".rodata")])

    @cached_property
    def imports(self) -> dict[int, str]:
        return {
            IMPORTS + number * _IMPORT_STEP: symbol.name
            for number, symbol in enumerate(self.file.dynamic_symbols)
            if symbol.name and not symbol.defined
        }

    @cached_property
    def exports(self) -> dict[str, Span]:
        return {
            symbol.name: Span(symbol.value, symbol.value + symbol.size)
            for symbol in self.file.dynamic_symbols
            if symbol.defined and symbol.value + symbol.size < IMPORTS
        }

    @cached_property
    def pointers(self) -> dict[int, int]:
        """The value that the loader writes at each address."""
        symbols = self.file.dynamic_symbols
        relative = elf.R_RELATIVE[self.file.machine]
        by_symbol = _SYMBOL_RELOCATIONS[self.file.machine]
        found = {}
        for address, kind, number, addend in self.file.dynamic_relocations:
            if kind in by_symbol and number < len(symbols):
                symbol = symbols[number]
                value = symbol.value + addend if symbol.defined else IMPORTS + number * _IMPORT_STEP
            elif kind == relative:
                value = addend
            else:
                continue
            if address < IMPORTS and 0 <= value < 2 * IMPORTS:
                found[address] = value
        return found

    @cached_property
    def initializers(self) -> list[int]:
        """The functions that run when the library is loaded, in order."""
        arrays = _spans([s for s in self._sections if s.name in (".init_array", ".ctors")])
        slots = sorted(slot for slot in self.pointers if holds(arrays, slot))
        return [self.pointers[slot] for slot in slots]

    @cached_property
    def unwind_ranges(self) -> tuple[Addresses, Addresses]:
        """Where each function starts and ends, from the unwind tables, which stripping keeps."""
        header, frames = self.file.section(".eh_frame_hdr"), self.file.section(".eh_frame")
        if header not in self._sections or frames not in self._sections or not header or not frames:
            raise FormatError("it has no unwind table to tell its functions apart")
        table, entries = self.file.contents(header), self.file.contents(frames)
        count = int.from_bytes(table[8:12], "little")
        if table[:4] != _UNWIND_HEADER or len(table) < 12 + 8 * count:
            raise FormatError("its unwind table is in an unknown form")
        rows = np.frombuffer(table, "<i4", 2 * count, 12).astype(np.int64) + header.address
        starts, size_fields = rows[0::2], rows[1::2] - frames.address + 12
        if count and not 0 <= size_fields.min() <= size_fields.max() <= len(entries) - 4:
            raise FormatError("its unwind table points outside itself")
        sizes = np.frombuffer(entries, "<u4", len(entries) // 4)[size_fields // 4]
        kept = np.flatnonzero(within(self.code, starts))
        kept = kept[np.argsort(starts[kept], kind="stable")]
        return starts[kept], starts[kept] + sizes[kept]

    def outside_unwind_ranges(self, addresses: Addresses) -> NDArray[np.bool_]:
        starts, ends = self.unwind_ranges
        return np.asarray(addresses >= np.append(0, ends)[starts.searchsorted(addresses, "right")])

    def read(self, span: Span) -> bytes:
        return self.file.read(span.start, span.end - span.start)

    def stored(self, spans: list[Span]) -> Iterator[tuple[int, bytes]]:
        """The address and bytes of each span that has bytes in the file, unlike `.bss`."""
        for span in spans:
            if self.file.offset_of(span.start, span.end - span.start) is not None:
                yield span.start, self.read(span)

    def text(self, address: int | None) -> str | None:
        return None if address is None else self.file.string_at(address, LONGEST_TEXT)

    def find_texts(self, pattern: re.Pattern[bytes]) -> dict[int, str]:
        """Constants that hold a match, with the letters and digits that lead up to it."""
        data, found = self.file.data, {}
        for start, end in self.constants:
            offset = self.file.offset_of(start, end - start)
            if offset is None:
                continue
            for match in pattern.finditer(data, offset, offset + end - start):
                before = data[max(offset, match.start() - _LONGEST_PREFIX) : match.start()]
                first = match.start() - len(before) + len(before.rstrip(_WORD_BYTES))
                found[start + first - offset] = data[first : match.end()].decode(errors="replace")
        return found


def holds(spans: list[Span], address: int) -> bool:
    after = bisect_right(spans, (address, 2 * IMPORTS))
    return after > 0 and address < spans[after - 1].end


def within(spans: list[Span], addresses: Addresses) -> NDArray[np.bool_]:
    starts = np.array([span.start for span in spans], np.int64)
    ends = np.array([0, *(span.end for span in spans)], np.int64)
    return np.asarray(addresses < ends[starts.searchsorted(addresses, "right")]) & (addresses >= 0)


def _spans(sections: list[elf.Section]) -> list[Span]:
    return sorted(Span(section.address, section.address + section.size) for section in sections)
