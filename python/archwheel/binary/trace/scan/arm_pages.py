"""Follows the page that an `adrp` makes through its function, to the instructions that use it.

A wrong pairing gives a function another's kernel, since any offset into the GOT finds a pointer.
So a page is followed along the control flow, through registers and the frame, until overwritten.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace import lift_arm, steps
from archwheel.binary.trace.layout import holds
from archwheel.binary.trace.scan.arm_code import ADD, Code
from archwheel.binary.trace.scan.references import Use

_FRAME: dict[steps.Operand, int] = {"sp": 31, "x29": 29}
_LAST_ARGUMENT, _FIRST_PRESERVED = 8, 19
# Real code takes less than one visit an instruction.
_VISITS_PER_INSTRUCTION, _FREE_VISITS = 8, 100_000


class _Slot(NamedTuple):
    base: steps.Operand
    offset: int


class _Held(NamedTuple):
    """A page, or the address of a variable that was made from it, and where it is."""

    holder: str | _Slot
    value: int
    is_page: bool = True


_Next: TypeAlias = Iterator[tuple[int, _Held]]


class PageFollower:
    def __init__(self, code: Code, dead_ends: list[int]) -> None:
        self._code = code
        self.rows: list[tuple[int, int, Use]] = []
        self._bounds: list[int] = ((code.bounds - code.base) // 4).tolist()
        self._first = self._end = 0
        self._visits_left = _VISITS_PER_INSTRUCTION * len(code.words) + _FREE_VISITS

        (calls, callees), (jumps, labels) = code.calls, code.jumps
        is_dead = np.isin(code.address(callees), dead_ends)
        # Code that only a jump table can lead to.
        unreached = np.append(code.stops, calls[is_dead]) + 1
        self._switch_cases: list[int] = np.setdiff1d(unreached, labels).tolist()
        # Not every function that never returns is known. But where earlier code jumps to the place
        # after a call, that way brings any page that is used there, so the call need not be passed.
        is_dead |= np.isin(calls + 1, labels[jumps < labels])
        self._last_calls = set(calls[is_dead].tolist())
        self._is_branch = code.words & 0x1C000000 == 0x14000000
        self._ends_block = self._is_branch.copy()
        self._ends_block[calls[~is_dead]] = False
        self._events: dict[str | _Slot, list[int]] = {}

    def follow(self, origin: int, page: int) -> None:
        """Add the uses of the `adrp` at `origin` to `rows`."""
        if not self._first <= origin < self._end:
            function = bisect_right(self._bounds, origin)
            self._first, self._end = self._bounds[function - 1 : function + 1]
            self._events = {}
        pending = [(origin + 1, _Held(f"x{self._code.words[origin] & 31}", page))]
        seen = set()
        while pending:
            self._visits_left -= 1
            if self._visits_left < 0:
                raise FormatError("its code is too tangled to follow")
            at, held = pending.pop()
            if not self._first <= at < self._end:
                continue
            events = self._events.get(held.holder) or self._find_events(held.holder)
            at = events[bisect_left(events, at)]
            if at < self._end and (at, held.holder) not in seen:
                seen.add((at, held.holder))
                pending += self._visit(at, held)

    def _find_events(self, holder: str | _Slot) -> list[int]:
        """The function's branches, and its instructions with a field that may name the holder."""
        function = slice(self._first, self._end)
        words = self._code.words[function]
        self._visits_left -= len(words) // 256
        if isinstance(holder, _Slot):
            # The offset fields of ldr and str, of ldur and stur, and of ldp and stp.
            scaled, pair = holder.offset // 8, words >> 15 & 0x7F
            named = words >> 10 & 0xFFF == scaled & 0xFFF
            named |= words >> 12 & 0x1FF == holder.offset & 0x1FF
            named |= (pair == scaled & 0x7F) | (pair == scaled - 1 & 0x7F)
            named &= words >> 5 & 31 == _FRAME[holder.base]
        else:
            fields = [words >> shift & 31 == int(holder[1:]) for shift in (0, 5, 10, 16)]
            named = np.logical_or.reduce(fields)
        branches = self._ends_block if _survives_calls(holder) else self._is_branch
        places = self._first + np.flatnonzero(named | branches[function])
        events = self._events[holder] = [*places.tolist(), self._end]
        return events

    def _visit(self, at: int, held: _Held) -> _Next:
        """Where the value goes from one instruction."""
        code, holder, alive = self._code, held.holder, True
        for step in lift_arm.lift_word(int(code.words[at]), code.base + 4 * at):
            match step:
                case steps.Branch(_, target):
                    yield (target - code.base) // 4, held
                case steps.Jump(int(target)) if (
                    self._first <= (target - code.base) // 4 < self._end
                ):
                    yield (target - code.base) // 4, held
                    return
                case steps.Jump() | steps.Return() | steps.Call():
                    if isinstance(holder, str) and int(holder[1:]) <= _LAST_ARGUMENT:
                        self._escape(at, held)
                    if isinstance(step, steps.Jump) and isinstance(step.target, str):
                        cases = self._switch_cases
                        inside = slice(
                            bisect_right(cases, self._first), bisect_left(cases, self._end)
                        )
                        yield from ((case, held) for case in cases[inside])
                    is_passed = isinstance(step, steps.Call) and at not in self._last_calls
                    alive = is_passed and _survives_calls(holder)
                case steps.Trap():
                    return
                case steps.Store(_, base, offset) if (base, offset) == holder:
                    alive = False
                case steps.Load(result, base, offset, 8) if (base, offset) == holder:
                    yield from _moved(at, held, result)
                case _ if isinstance(holder, str):
                    yield from self._use(at, step, held)
            alive &= steps.result(step) != holder
        if alive:
            yield at + 1, held

    def _use(self, at: int, step: steps.Step, held: _Held) -> _Next:
        layout, site = self._code.layout, self._code.base + 4 * at
        match step:
            case steps.Compute(result, "add", left, int(offset)) if left == held.holder:
                address = held.value + offset
                if held.is_page and offset == 0 and self._code.words[at] >> 22 != ADD:  # a mov
                    yield from _moved(at, held, result)
                elif holds(layout.data, address):
                    # GCC reaches a file's variables from one anchor, so see what it is used for.
                    yield from _moved(at, _Held(result, address, is_page=False), result)
                elif not holds(layout.got, address):
                    self.rows.append((site, address, Use.ADDRESS))
            case steps.Load(_, base, offset) | steps.Store(_, base, offset) if base == held.holder:
                use = Use.READ if isinstance(step, steps.Load) else Use.WRITE
                self.rows.append((site, held.value + offset, use))
            case steps.Store(source, base, offset) if source == held.holder and held.is_page:
                if base in _FRAME:
                    yield at + 1, held._replace(holder=_Slot(base, offset))
            case _ if held.holder in steps.operands(step):
                self._escape(at, held)

    def _escape(self, at: int, held: _Held) -> None:
        if not held.is_page:
            self.rows.append((self._code.base + 4 * at, held.value, Use.ADDRESS))


def _moved(at: int, held: _Held, register: str) -> _Next:
    if register.startswith("x"):
        yield at + 1, held._replace(holder=register)


def _survives_calls(holder: str | _Slot) -> bool:
    return isinstance(holder, _Slot) or int(holder[1:]) >= _FIRST_PRESERVED
