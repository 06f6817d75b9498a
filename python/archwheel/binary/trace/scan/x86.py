"""The addresses that x86-64 code names.

Calls, jumps and the commonest forms of lea and mov are read from the bytes in bulk. Any other
instruction with a RIP-relative operand is decoded.
"""

from collections.abc import Iterator

import numpy as np

from archwheel.binary.trace.layout import IMPORTS, Addresses, Layout, within
from archwheel.binary.trace.scan.references import References, Use, leaves_function, pieces
from archwheel.binary.trace.x86.decode import Memory, Register, decode, effects, split
from archwheel.binary.trace.x86.lengths import Reach, find_offsets

_LEA, _LOAD = 0x8D, 0x8B


def scan(layout: Layout, texts: list[int]) -> References:
    """Of constant data, only `texts` are looked for."""
    spans = layout.code + layout.plt
    return References.join(
        each.where(~within(layout.constants, each.targets) | np.isin(each.targets, texts))
        for bounds in pieces(spans, layout.unwind_ranges[0])
        for each in [References.join(_scan_piece(layout, bounds))]
    )


def _scan_piece(layout: Layout, bounds: Addresses) -> Iterator[References]:
    base = int(bounds[0])
    code = layout.file.read(base, int(bounds[-1]) - base)
    data = np.frombuffer(code, np.uint8)
    for offset, starts, ends in find_offsets(code, bounds[:-1] - base):
        fields = (ends - offset.tail)[:, None] + np.arange(-offset.width, 0)
        sites, targets = base + starts, base + ends + data[fields].view(f"<i{offset.width}").ravel()
        if offset.reach == Reach.CALL:
            yield References.of(sites, targets, Use.BRANCH)
        elif offset.reach == Reach.JUMP:
            jumps = References.of(sites, targets, Use.BRANCH)
            yield jumps.where(leaves_function(bounds, sites, targets))
        else:
            plain = (ends - starts == 7) & (data[starts] & 0xF0 == 0x40)
            leas, loads = (plain & (data[starts + 1] == opcode) for opcode in (_LEA, _LOAD))
            yield References.of(sites[leas], targets[leas], Use.ADDRESS)
            yield References.of(sites[loads], targets[loads], Use.READ)
            others = ~(leas | loads) & (targets >= 0) & (targets < IMPORTS)
            yield _decode_each(code, base, starts[others].tolist(), ends[others].tolist())


def _decode_each(code: bytes, base: int, starts: list[int], ends: list[int]) -> References:
    rows: list[tuple[int, int, Use]] = []
    for start, end in zip(starts, ends, strict=True):
        encoding, target = split(code[start:end], base + start)
        instruction = decode(encoding, target)
        use = Use.ADDRESS if instruction.name == "lea" else Use.READ
        match instruction.operands:
            # A move from a register is the only write that can store a pointer.
            case (Memory(), Register(), *_) if not effects(encoding).changes_flags:
                use = Use.WRITE
        for operand in instruction.operands:
            if isinstance(operand, Memory):
                words = range(0, max(operand.size, 1), 8)
                rows += ((base + start, operand.offset + at, use) for at in words)
    return References.from_rows(rows)
