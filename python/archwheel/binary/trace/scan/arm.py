"""The addresses that aarch64 code names.

Branches are read from the instruction words in bulk. An address takes two instructions: `adrp`
gives its page, and a later `add` or load the rest; arm_pages.py pairs those that lie apart.
"""

import numpy as np

from archwheel.binary.trace import symbols
from archwheel.binary.trace.layout import Layout, Span, within
from archwheel.binary.trace.scan.arm_code import ADD, LOAD, Code, signed
from archwheel.binary.trace.scan.arm_pages import PageFollower
from archwheel.binary.trace.scan.references import References, Use, leaves_function, pieces

_PAGE = 1 << 12


def scan(layout: Layout, texts: list[int]) -> References:
    """Of constant data, only `texts` are looked for."""
    starts = layout.unwind_ranges[0]
    wanted = layout.code + layout.got + layout.data + layout.fatbin_wrappers
    wanted = _pages(wanted + [Span(address, address + 1) for address in texts])
    stubs = References.join(
        _references(Code(layout, bounds), wanted, []) for bounds in pieces(layout.plt, starts)
    )
    dead_ends = _dead_ends(layout, stubs)
    found = (_references(Code(layout, b), wanted, dead_ends) for b in pieces(layout.code, starts))
    return References.join([stubs, *found])


def _pages(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(Span(start & -_PAGE, end) for start, end in spans):
        if merged and start <= merged[-1].end:
            start, previous_end = merged.pop()
            end = max(end, previous_end)
        merged.append(Span(start, end))
    return merged


def _dead_ends(layout: Layout, stubs: References) -> list[int]:
    """Functions that never return. The code after a call to one belongs to another path."""
    found = {at for at, name in layout.imports.items() if symbols.NEVER_RETURNS.match(name)}
    for bounds in pieces(layout.code, layout.unwind_ranges[0]):
        found.update(Code(layout, bounds).functions_without_exit())
    loads = zip(stubs.sites.tolist(), stubs.targets.tolist(), strict=True)
    # A PLT stub is an adrp, then the load of its slot.
    return [*found, *(site - 4 for site, slot in loads if layout.pointers.get(slot) in found)]


def _references(code: Code, wanted_pages: list[Span], dead_ends: list[int]) -> References:
    def leaving(references: References) -> References:
        return references.where(leaves_function(code.bounds, references.sites, references.targets))

    calls, jumps = (
        References.of(code.address(sites), code.address(targets), Use.BRANCH)
        for sites, targets in (code.calls, code.jumps)
    )
    words = code.words
    found = np.flatnonzero(words & 0x1F000000 == 0x10000000)  # adr, adrp
    offsets = signed((words[found] >> 5 << 2) | (words[found] >> 29 & 3), 21)
    is_page, here = words[found] >> 31 == 1, code.address(found)
    values = np.where(is_page, (here & -_PAGE) + offsets * _PAGE, here + offsets)
    # The linker writes adr for adrp where that avoids a processor erratum.
    is_page |= (values % _PAGE == 0) & (here % _PAGE >= _PAGE - 8)
    is_wanted = is_page & within(wanted_pages, values)

    # Most pages are used up by the very next instruction, an add or a load.
    following = np.append(words, 0)[found + 1]
    used_up = is_wanted & (following & 0x3FF == (words[found] & 31) * 0x21)
    low = following >> 10 & 0xFFF
    added = used_up & (following >> 22 == ADD) & ~within(code.layout.data, values + low)
    loaded = used_up & (following >> 22 == LOAD)
    follower, apart = PageFollower(code, dead_ends), is_wanted & ~(added | loaded)
    for at, page in zip(found[apart].tolist(), values[apart].tolist(), strict=True):
        follower.follow(at, page)
    return References.join(
        [
            calls,
            leaving(jumps),
            leaving(References.of(here[~is_page], values[~is_page], Use.ADDRESS)),
            References.of(here[added] + 4, (values + low)[added], Use.ADDRESS),
            References.of(here[loaded] + 4, (values + 8 * low)[loaded], Use.READ),
            References.from_rows(follower.rows),
        ]
    )
