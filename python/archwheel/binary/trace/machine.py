"""A library's processor: how it passes arguments, and its instructions as steps."""

from collections.abc import Callable
from typing import NamedTuple

from archwheel.binary import elf
from archwheel.binary.trace import lift_arm, lift_x86, steps
from archwheel.binary.trace.layout import Layout, holds

_LONGEST_INSTRUCTION = 15
_MOST_KEPT_LIFTED = 1 << 15


class Convention(NamedTuple):
    lift: Callable[[bytes, int], tuple[tuple[steps.Step, ...], int]]
    arguments: tuple[str, ...]
    result: str
    # Holds the address at which a returned structure is built.
    result_address: str
    stack: str
    pushed_by_call: int
    preserved: frozenset[str]


_CONVENTIONS = {
    elf.EM_X86_64: Convention(
        lift_x86.lift,
        ("rdi", "rsi", "rdx", "rcx", "r8", "r9"),
        "rax",
        "rdi",
        "rsp",
        8,
        frozenset(("rsp", "rbx", "rbp", "r12", "r13", "r14", "r15")),
    ),
    elf.EM_AARCH64: Convention(
        lift_arm.lift,
        tuple(f"x{number}" for number in range(6)),
        "x0",
        "x8",
        "sp",
        0,
        frozenset(("sp", *(f"x{n}" for n in range(19, 30)), *(f"v{n}.0" for n in range(8, 16)))),
    ),
}


class Machine:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.convention = _CONVENTIONS[layout.file.machine]
        self._lifted: dict[int, tuple[tuple[steps.Step, ...], int]] = {}

    def lift(self, address: int) -> tuple[tuple[steps.Step, ...], int]:
        """The steps of the instruction at an address, and the address after it."""
        if lifted := self._lifted.get(address):
            return lifted
        file = self._layout.file
        offset = file.offset_of(address) if holds(self._layout.code, address) else None
        if offset is None:
            return (steps.Trap(),), address
        if len(self._lifted) > _MOST_KEPT_LIFTED:
            self._lifted.clear()
        code = file.data[offset : offset + _LONGEST_INSTRUCTION]
        lifted = self._lifted[address] = self.convention.lift(code, address)
        return lifted
