"""The addresses that aarch64 code names.

An address takes two instructions: `adrp` gives its page, and a later `add` or load the rest. The
compiler may put them far apart, so each page is followed through its function's control flow.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace import lift_arm, steps, symbols
from archwheel.binary.trace.layout import Addresses, Layout, Span, holds, within
from archwheel.binary.trace.scan.references import References, Use, leaves_function, pieces

_PAGE = 1 << 12
# The top ten bits of `add x, x, #offset` and of `ldr x, [x, #offset]`.
_ADD, _LOAD = 0x244, 0x3E5
_FRAME: dict[steps.Operand, int] = {"sp": 31, "x29": 29}
_LAST_ARGUMENT, _FIRST_PRESERVED = 8, 19
# Real code takes about one visit for every few instructions.
_VISITS_PER_INSTRUCTION, _FREE_VISITS = 8, 100_000


def scan(layout: Layout, texts: list[int]) -> References:
    """Of constant data, only `texts` are looked for."""
    starts = layout.unwind_ranges[0]
    wanted = layout.code + layout.got + layout.data + layout.fatbin_wrappers
    wanted = _pages(wanted + [Span(address, address + 1) for address in texts])
    stubs = References.join(
        _Piece(layout, bounds).references(wanted, set()) for bounds in pieces(layout.plt, starts)
    )
    dead_ends = _dead_ends(layout, stubs)
    found = (_Piece(layout, b).references(wanted, dead_ends) for b in pieces(layout.code, starts))
    return References.join([stubs, *found])


def _pages(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(Span(start & -_PAGE, end) for start, end in spans):
        if merged and start <= merged[-1].end:
            start, previous_end = merged.pop()
            end = max(end, previous_end)
        merged.append(Span(start, end))
    return merged


def _dead_ends(layout: Layout, stubs: References) -> set[int]:
    """Functions that never return. The code after a call to one belongs to another path."""
    found = {
        site - 4  # a PLT stub is an adrp, then the load of its slot
        for site, slot in zip(stubs.sites.tolist(), stubs.targets.tolist(), strict=True)
        if symbols.NEVER_RETURNS.match(layout.imports.get(layout.pointers.get(slot, 0), ""))
    }
    for bounds in pieces(layout.code, layout.unwind_ranges[0]):
        found.update(_Piece(layout, bounds).functions_without_exit())
    exported = set(found)
    for site, slot in zip(stubs.sites.tolist(), stubs.targets.tolist(), strict=True):
        if layout.pointers.get(slot) in exported:
            found.add(site - 4)
    return found


def _signed(field: np.ndarray, bits: int) -> Addresses:
    sign = 1 << (bits - 1)
    return ((field.astype(np.int64) & (2 * sign - 1)) ^ sign) - sign


class _Piece:
    def __init__(self, layout: Layout, bounds: Addresses) -> None:
        self._layout, self._bounds, self._base = layout, bounds, int(bounds[0])
        code = layout.read(Span(self._base, int(bounds[-1])))
        self._words = np.frombuffer(code, "<u4", len(code) // 4).copy()
        self._undo_veneers()
        words = self._words
        self._far = np.flatnonzero(words & 0x7C000000 == 0x14000000)  # b, bl
        self._is_call = words[self._far] >> 31 == 1
        self._far_targets = self._address(self._far + _signed(words[self._far], 26))
        self._rows: list[tuple[int, int, Use]] = []
        self._mentions: dict[str, list[int]] = {}
        self._visits_left = _VISITS_PER_INSTRUCTION * len(words) + _FREE_VISITS

    def functions_without_exit(self) -> list[int]:
        leaving = leaves_function(self._bounds, self._address(self._far), self._far_targets)
        by_register = np.flatnonzero(self._words & 0xFE200000 == 0xD6000000)  # ret, br
        exits = self._address(np.append(self._far[leaving & ~self._is_call], by_register))
        with_exit = self._bounds[self._bounds.searchsorted(exits, "right") - 1]
        return [int(start) for start in np.setdiff1d(self._bounds[:-1], with_exit)]

    def references(self, wanted_pages: list[Span], dead_ends: set[int]) -> References:
        words, sites = self._words, self._address(self._far)
        self._dead_calls = set(self._far[np.isin(self._far_targets, list(dead_ends))].tolist())
        branches = References.of(sites, self._far_targets, Use.BRANCH).where(
            self._is_call | leaves_function(self._bounds, sites, self._far_targets)
        )
        near_sites, near_targets = map(self._address, self._conditional)
        near = References.of(near_sites, near_targets, Use.BRANCH)
        near = near.where(leaves_function(self._bounds, near.sites, near.targets))

        found = np.flatnonzero(words & 0x1F000000 == 0x10000000)  # adr, adrp
        offsets = _signed((words[found] >> 5 << 2) | (words[found] >> 29 & 3), 21)
        is_page, here = words[found] >> 31 == 1, self._address(found)
        values = np.where(is_page, (here & -_PAGE) + offsets * _PAGE, here + offsets)
        # The linker writes adr for adrp where that avoids a processor erratum.
        is_page |= (values % _PAGE == 0) & (here % _PAGE >= _PAGE - 8)
        followed = is_page & within(wanted_pages, values)
        # Most pages are used up by the very next instruction, an add or a load.
        following = np.append(words, 0)[found + 1]
        used_up = followed & (following & 0x3FF == (words[found] & 31) * 0x21)
        low = following >> 10 & 0xFFF
        added = used_up & (following >> 22 == _ADD) & ~within(self._layout.data, values + low)
        loaded = used_up & (following >> 22 == _LOAD)
        at_once = [
            References.of(here[added] + 4, (values + low)[added], Use.ADDRESS),
            References.of(here[loaded] + 4, (values + 8 * low)[loaded], Use.READ),
        ]
        followed &= ~(added | loaded)
        for at, page in zip(found[followed].tolist(), values[followed].tolist(), strict=True):
            self._follow(at, f"x{words[at] & 31}", page)
        direct = References.of(here[~is_page], values[~is_page], Use.ADDRESS)
        direct = direct.where(leaves_function(self._bounds, direct.sites, direct.targets))
        return References.join([branches, near, direct, *at_once, References.from_rows(self._rows)])

    def _address(self, indexes: np.ndarray) -> Addresses:
        return self._base + 4 * indexes.astype(np.int64)

    def _undo_veneers(self) -> None:
        """For the same erratum the linker moves a load out of line and jumps there and back."""
        layout, words = self._layout, self._words
        jumps = np.flatnonzero(words >> 26 == 5)
        targets = self._address(jumps + _signed(words[jumps], 26))
        moved = layout.outside_unwind_ranges(targets) & within(layout.code, targets + 4)
        for at, target in zip(jumps[moved].tolist(), targets[moved].tolist(), strict=True):
            instruction, back = np.frombuffer(layout.file.read(target, 8), "<u4").tolist()
            if back == 0x14000000 | ((self._base + 4 * at - target) // 4 & 0x3FFFFFF):
                words[at] = instruction

    @cached_property
    def _conditional(self) -> tuple[Addresses, Addresses]:
        """Each conditional branch and its target, as indexes."""
        words = self._words
        wide = np.flatnonzero((words >> 24 == 0x54) | (words & 0x7E000000 == 0x34000000))
        narrow = np.flatnonzero(words & 0x7E000000 == 0x36000000)
        targets = [wide + _signed(words[wide] >> 5, 19), narrow + _signed(words[narrow] >> 5, 14)]
        return np.append(wide, narrow), np.concatenate(targets)

    @cached_property
    def _functions(self) -> list[int]:
        return [int(bound) for bound in (self._bounds - self._base) // 4]

    @cached_property
    def _switch_cases(self) -> list[int]:
        """Code that nothing falls or branches into, so that only a jump table can lead there."""
        words = self._words
        stops = np.flatnonzero((words >> 26 == 5) | (words & 0xFE200000 == 0xD6000000))
        after = np.append(stops, np.array(sorted(self._dead_calls), np.int64)) + 1
        return [int(at) for at in np.setdiff1d(after, self._conditional[1])]

    def _events(self, register: str) -> list[int]:
        """Instructions that may concern a register: those that seem to name it, and branches."""
        if register not in self._mentions:
            words, number = self._words, int(register[1:])
            chosen = words & 0x1C000000 == 0x14000000
            if number >= _FIRST_PRESERVED:
                chosen[self._far[self._is_call]] = False
                chosen[list(self._dead_calls)] = True
            for shift in (0, 5, 10, 16):
                chosen |= words >> shift & 31 == number
            self._mentions[register] = [*np.flatnonzero(chosen).tolist(), len(words)]
        return self._mentions[register]

    def _steps(self, at: int) -> tuple[steps.Step, ...]:
        return lift_arm.lift_word(int(self._words[at]), self._base + 4 * at)

    def _follow(self, origin: int, register: str, page: int) -> None:
        """Report every use of a page, and of the variables' addresses that are made from it."""
        function = bisect_right(self._functions, origin)
        first, end = self._functions[function - 1], self._functions[function]
        pending = [(origin + 1, register, page, True)]
        seen = set()
        while pending:
            self._visits_left -= 1
            if self._visits_left < 0:
                raise FormatError("its code is too tangled to follow")
            at, register, value, is_page = pending.pop()
            if not first <= at < end:
                continue
            events = self._events(register)
            at = events[bisect_left(events, at)]
            if at >= end or (at, register) in seen:
                continue
            seen.add((at, register))
            pending += self._visit(at, register, value, is_page, first, end)

    def _visit(
        self, at: int, register: str, value: int, is_page: bool, first: int, end: int
    ) -> Iterator[tuple[int, str, int, bool]]:
        """Report what one instruction does with the value, and yield where the value goes."""
        site, alive, escapes = self._base + 4 * at, True, False
        is_argument = int(register[1:]) <= _LAST_ARGUMENT
        for step in self._steps(at):
            match step:
                case steps.Compute(result, "add", left, int(offset)) if left == register:
                    if is_page and offset == 0 and self._words[at] >> 22 != _ADD:  # a mov
                        if result.startswith("x"):
                            yield at + 1, result, value, True
                    elif holds(self._layout.data, value + offset) and result.startswith("x"):
                        # GCC reaches a file's variables from one anchor: see what it is used for.
                        yield at + 1, result, value + offset, False
                    else:
                        self._rows.append((site, value + offset, Use.ADDRESS))
                case steps.Load(_, base, offset) | steps.Store(_, base, offset) if base == register:
                    use = Use.READ if isinstance(step, steps.Load) else Use.WRITE
                    self._rows.append((site, value + offset, use))
                case steps.Store(source) if source == register and is_page:
                    for load, result in self._reloads(first, end, step):
                        yield load + 1, result, value, True
                case steps.Branch(_, target):
                    yield (target - self._base) // 4, register, value, is_page
                case steps.Jump(int(target)) if first <= (target - self._base) // 4 < end:
                    yield (target - self._base) // 4, register, value, is_page
                    alive = False
                case steps.Jump(str()):
                    cases = self._switch_cases
                    for case in cases[bisect_right(cases, first) : bisect_left(cases, end)]:
                        yield case, register, value, is_page
                    alive, escapes = False, is_argument
                case steps.Jump() | steps.Return():
                    alive, escapes = False, is_argument
                case steps.Call():
                    alive = int(register[1:]) >= _FIRST_PRESERVED and at not in self._dead_calls
                    escapes = is_argument
                case _:
                    escapes |= register in steps.operands(step)
            alive &= steps.result(step) != register
        if escapes and not is_page:
            self._rows.append((site, value, Use.ADDRESS))
        if alive:
            yield at + 1, register, value, is_page

    def _reloads(self, first: int, end: int, slot: steps.Store) -> Iterator[tuple[int, str]]:
        """The instructions of a function that load a slot of its frame, and their registers."""
        if slot.base not in _FRAME:
            return
        self._visits_left -= (end - first) // 256
        words = self._words[first:end]
        from_frame = (words & 0x0E400000 == 0x08400000) & (words >> 5 & 31 == _FRAME[slot.base])
        # The offset fields of ldr, ldur and ldp. Capstone has the last word on those that pass.
        pair, scaled = words >> 15 & 0x7F, slot.offset // 8
        likely = (words >> 10 & 0xFFF == scaled & 0xFFF) | (
            words >> 12 & 0x1FF == slot.offset & 0x1FF
        )
        likely |= (pair == scaled & 0x7F) | (pair == scaled - 1 & 0x7F)
        for at in (first + np.flatnonzero(from_frame & likely)).tolist():
            for step in self._steps(at):
                if isinstance(step, steps.Load) and step[1:] == slot[1:] and step.result[0] == "x":
                    yield at, step.result
