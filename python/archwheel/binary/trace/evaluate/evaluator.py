"""Constant propagation through a library's start-up code, to learn the arguments of its calls.

Nothing is executed: values are worked out from the disassembly, and are unknown wherever they
depend on anything outside the file. At a branch on an unknown value both ways are followed.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from archwheel.binary import elf
from archwheel.binary.trace import lift_arm, lift_x86, steps, symbols
from archwheel.binary.trace.evaluate.memory import ALL_BITS, STACK, Changes, Memory, Value
from archwheel.binary.trace.evaluate.values import compute, judge
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import holds

Registers: TypeAlias = dict[str, Value]

_LONGEST_INSTRUCTION = 15
_MAX_DEPTH = 64
# A helper that takes more instructions than this is skipped, as an import would be.
_HELPER_INSTRUCTIONS = 20_000
# All that one evaluator may spend, so that its time is linear in the size of the code.
_FREE_INSTRUCTIONS, _INSTRUCTIONS_PER_BYTE = 1_000_000, 0.25
# Counts as progress along a path: the last function whose address it took, and its last note.
_LAST_FUNCTION, NOTE = "last function", "note"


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


@dataclass
class CallSite:
    """A call that a `Model` stands in for."""

    address: int
    callee: int
    # The callee's symbol, or "" if it has none.
    name: str
    arguments: list[Value]
    result_address: Value
    # The arguments of a function that returns a structure.
    arguments_after_result: list[Value]
    # A value that the models keep along each path.
    note: Value


Model: TypeAlias = Callable[[CallSite], Value]


class _GaveUpError(Exception):
    pass


class Evaluator:
    def __init__(
        self,
        graph: Graph,
        memory: Memory,
        model_for: Callable[[int, str], Model | None],
        essential: Collection[int],
    ) -> None:
        """`model_for` takes a callee's address and symbol. Callees with no model are followed:
        the `essential` ones to their end, and other helpers for a while."""
        layout = graph.layout
        self._graph, self._memory, self._model_for = graph, memory, model_for
        self._essential = essential
        self._convention = _CONVENTIONS[layout.file.machine]
        self._names = {span.start: name for name, span in layout.exports.items()} | layout.imports
        self._function_starts = set(graph.functions[1:]) | layout.imports.keys()
        self._lifted: dict[int, tuple[tuple[steps.Step, ...], int]] = {}
        self._callees: dict[int, tuple[int, Model | None]] = {}
        code_bytes = sum(end - start for start, end in layout.code)
        self._allowance = _FREE_INSTRUCTIONS + int(_INSTRUCTIONS_PER_BYTE * code_bytes)
        self._spent = 0
        self.cut_short = False

    def run(self, function: int) -> None:
        try:
            self._explore(function, {self._convention.stack: STACK}, 0, self._allowance)
        except _GaveUpError:
            self.cut_short = True

    def _explore(
        self, start: int, registers: Registers, depth: int, limit: int
    ) -> Registers | None:
        """Follow a function along every path. Returns what those that return have in common."""
        if depth > _MAX_DEPTH:
            raise _GaveUpError
        memory = self._memory
        entry = memory.checkpoint()
        pending = [(start, registers, entry)]
        forks: set[tuple[int, Value, Value]] = set()
        outcomes: list[tuple[Registers, Changes]] = []
        while pending:
            address, registers, checkpoint = pending.pop()
            memory.roll_back(checkpoint)
            returned = self._follow(address, registers, pending, forks, depth, limit)
            if returned is not None:
                if not pending and not outcomes:
                    return returned
                outcomes.append((returned, memory.changes_since(entry)))
        memory.roll_back(entry)
        if not outcomes:
            return None
        memory.apply_common([changes for _, changes in outcomes])
        common = outcomes[0][0]
        for returned, _ in outcomes[1:]:
            for name in common.keys() - {NOTE}:
                if returned.get(name) != common[name]:
                    common[name] = None
        return common

    def _follow(
        self,
        address: int,
        registers: Registers,
        pending: list[tuple[int, Registers, int]],
        forks: set[tuple[int, Value, Value]],
        depth: int,
        limit: int,
    ) -> Registers | None:
        """One path, until it returns, dies or comes to a fork that has been taken already."""
        memory, function_starts = self._memory, self._function_starts
        end = self._graph.function_end(address)

        def value(operand: steps.Operand) -> Value:
            return operand if isinstance(operand, int) else registers.get(operand)

        # Running off the end of a function means that its last call does not return.
        while address < end:
            self._spent += 1
            if self._spent > limit:
                raise _GaveUpError
            site = address
            translated, address = self._lifted.get(site) or self._lift(site)
            for step in translated:
                match step:
                    case steps.Compute():
                        result = compute(step.operation, value(step[2]), value(step[3]), step.size)
                        registers[step.result] = result
                        if result in function_starts:
                            registers[_LAST_FUNCTION] = result
                    case steps.Store():
                        place = _offset(value(step.base), step.offset)
                        memory.store(place, value(step.source), step.size)
                    case steps.Load():
                        result = memory.load(_offset(value(step.base), step.offset), step.size)
                        registers[step.result] = result
                        if result in function_starts:
                            registers[_LAST_FUNCTION] = result
                    case steps.Compare():
                        registers[steps.FLAGS] = value(step.left)
                        registers["compared"], registers["width"] = value(step.right), step.size
                    case steps.Forget():
                        registers[step.result] = None
                    case steps.Select():
                        chosen = _holds(step.condition, registers)
                        options = value(step.if_false), value(step.if_true)
                        registers[step.result] = None if chosen is None else options[chosen]
                    case steps.Branch():
                        taken = _holds(step.condition, registers, step.tested)
                        if taken is None:
                            fork = site, registers.get(_LAST_FUNCTION), registers.get(NOTE)
                            if fork in forks:
                                return None
                            forks.add(fork)
                            pending.append((step.target, dict(registers), memory.checkpoint()))
                        elif taken:
                            address, end = step.target, self._graph.function_end(step.target)
                    case steps.Jump():
                        target = value(step.target)
                        if self._is_tail_call(site, target):
                            returns = self._call(site, target, registers, depth, limit, pushed=0)
                            return registers if returns else None
                        assert target is not None
                        address, end = target, self._graph.function_end(target)
                    case steps.Call():
                        pushed = self._convention.pushed_by_call
                        if not self._call(
                            site, value(step.target), registers, depth, limit, pushed
                        ):
                            return None
                    case steps.Return():
                        return registers
                    case steps.Trap():
                        return None
        return None

    def _is_tail_call(self, site: int, target: Value) -> bool:
        if target is None or not holds(self._graph.layout.code, target):
            return True
        is_start = target in self._function_starts and target != self._graph.function_at(site)
        return is_start and self._callee(target)[1] is not None

    def _call(
        self, site: int, target: Value, registers: Registers, depth: int, limit: int, pushed: int
    ) -> bool:
        """Update the registers as the call would. False if it does not return."""
        convention = self._convention
        callee, model = self._callee(target or 0)
        name = self._names.get(callee, "")
        if symbols.NEVER_RETURNS.match(name):
            return False
        kept = {key: registers.get(key) for key in (*convention.preserved, _LAST_FUNCTION, NOTE)}
        if model is None and holds(self._graph.layout.code, callee):
            inner = registers | {convention.stack: _offset(registers[convention.stack], -pushed)}
            is_essential = callee in self._essential
            allowed = limit if is_essential else min(limit, self._spent + _HELPER_INSTRUCTIONS)
            checkpoint = self._memory.checkpoint()
            with suppress(*([] if is_essential else [_GaveUpError])):
                returned = self._explore(callee, inner, depth + 1, allowed)
                if returned is not None:
                    # GCC keeps values in scratch registers that it knows a callee leaves alone.
                    del kept[_LAST_FUNCTION], kept[NOTE]
                    registers.update(returned | kept)
                return returned is not None
            self._memory.roll_back(checkpoint)

        arguments = [registers.get(register) for register in convention.arguments]
        address = registers.get(convention.result_address)
        skipped = convention.result_address in convention.arguments
        call = CallSite(site, callee, name, arguments, address, arguments[skipped:], kept[NOTE])
        result = (model or self._unmodelled)(call)
        registers.clear()
        registers.update(kept | {convention.result: result, NOTE: call.note})
        return True

    def _unmodelled(self, call: CallSite) -> Value:
        """The callee may fill in a local variable, so what was there before must not be trusted."""
        for address in {call.result_address, call.arguments[0]}:
            if address is not None and abs(address - STACK) < 1 << 32:
                self._memory.store(address, None)
        return None

    def _callee(self, target: int) -> tuple[int, Model | None]:
        if target not in self._callees:
            callee = self._graph.stub_target(target)
            self._callees[target] = callee, self._model_for(callee, self._names.get(callee, ""))
        return self._callees[target]

    def _lift(self, address: int) -> tuple[tuple[steps.Step, ...], int]:
        file = self._graph.layout.file
        offset = file.offset_of(address) if holds(self._graph.layout.code, address) else None
        if offset is None:
            return (steps.Trap(),), address
        code = file.data[offset : offset + _LONGEST_INSTRUCTION]
        lifted = self._lifted[address] = self._convention.lift(code, address)
        return lifted


def _offset(base: Value, offset: int) -> Value:
    return None if base is None else (base + offset) & ALL_BITS


def _holds(condition: str, registers: Registers, tested: str | None = None) -> bool | None:
    if tested:
        value = registers.get(tested)
        return None if value is None else (value == 0) == (condition == "zero")
    return judge(condition, *map(registers.get, (steps.FLAGS, "compared", "width")))
