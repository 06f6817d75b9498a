"""The addresses that x86-64 code names.

iced finds where each instruction starts. The few forms that make up nearly all references are then
read from the bytes in bulk, and iced decodes any other that may have a RIP-relative operand.
"""

from itertools import pairwise

import numpy as np
from iced_x86 import Decoder, MemorySizeExt, Mnemonic, OpKind

from archwheel.binary.trace.layout import IMPORTS, Addresses, Layout, within
from archwheel.binary.trace.scan.references import References, Use, leaves_function, pieces

_CALL, _JUMP, _SHORT_JUMP, _LEA, _LOAD = 0xE8, 0xE9, 0xEB, 0x8D, 0x8B
_MARGIN = 16


def scan(layout: Layout, texts: list[int]) -> References:
    """Of constant data, only `texts` are looked for."""
    spans = layout.code + layout.plt
    found = (_scan_piece(layout, bounds) for bounds in pieces(spans, layout.unwind_ranges[0]))
    return References.join(
        each.where(~within(layout.constants, each.targets) | np.isin(each.targets, texts))
        for each in found
    )


def _scan_piece(layout: Layout, bounds: Addresses) -> References:
    base = int(bounds[0])
    code = layout.file.read(base, int(bounds[-1]) - base)
    lengths = b"".join(
        bytes(map(len, Decoder(64, code[start:end])))
        for start, end in pairwise((bounds - base).tolist())
    )
    sizes = np.frombuffer(lengths, np.uint8)
    ends = sizes.cumsum(dtype=np.int64)
    starts = ends - sizes
    data = np.frombuffer(code + bytes(_MARGIN), np.uint8)
    first, second = data[starts], data[starts + 1]

    def relative(chosen: np.ndarray, width: int, use: Use) -> References:
        """The instructions that end with a signed offset from their end."""
        after = ends[chosen]
        offsets = data[after[:, None] + np.arange(-width, 0)].view(f"<i{width}").ravel()
        return References.of(base + starts[chosen], base + after + offsets, use)

    def rip_operand_before(tail: int) -> np.ndarray:
        """A ModRM byte that means [rip + offset], with `tail` bytes after the offset."""
        return np.asarray((sizes >= 6 + tail) & (data[ends - 5 - tail] & 0xC7 == 5))

    # The linker turns a call through the GOT into a direct one with a prefix.
    calls = (first == _CALL) | ((first == 0x67) & (second == _CALL))
    far = (first == _JUMP) | ((first == 0x0F) & (second & 0xF0 == 0x80))
    near = (first == _SHORT_JUMP) | (first & 0xF0 == 0x70)
    jumps = References.join(
        [relative(far & (sizes >= 5), 4, Use.BRANCH), relative(near & (sizes == 2), 1, Use.BRANCH)]
    )
    rip = rip_operand_before(0)
    plain = rip & (sizes == 7) & (first & 0xF0 == 0x40)
    leas, loads = plain & (second == _LEA), plain & (second == _LOAD)
    others = (rip | rip_operand_before(1) | rip_operand_before(4)) & ~(leas | loads)
    return References.join(
        [
            relative(calls & (sizes >= 5), 4, Use.BRANCH),
            jumps.where(leaves_function(bounds, jumps.sites, jumps.targets)),
            relative(leas, 4, Use.ADDRESS),
            relative(loads, 4, Use.READ),
            _decode_each(code, base, starts[others].tolist()),
        ]
    )


def _decode_each(code: bytes, base: int, offsets: list[int]) -> References:
    decoder = Decoder(64, code)
    rows: list[tuple[int, int, Use]] = []
    for offset in offsets:
        if offset >= len(code):
            break
        decoder.position, decoder.ip = offset, base + offset
        instruction = decoder.decode()
        if instruction.is_ip_rel_memory_operand and instruction.ip_rel_memory_address < IMPORTS:
            use = Use.ADDRESS if instruction.mnemonic == Mnemonic.LEA else Use.READ
            # A move from a register is the only write that can store a pointer.
            if instruction.op0_kind == OpKind.MEMORY and instruction.op1_kind == OpKind.REGISTER:
                use = use if instruction.rflags_modified or instruction.op_count < 2 else Use.WRITE
            size = MemorySizeExt.size(instruction.memory_size)
            words = range(0, max(size, 1), 8)
            rows += ((base + offset, instruction.ip_rel_memory_address + at, use) for at in words)
    return References.from_rows(rows)
