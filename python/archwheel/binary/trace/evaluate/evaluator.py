"""Constant propagation through a library's start-up code, to learn the arguments of its calls.

Nothing is executed: values are worked out from the disassembly, and are unknown wherever they
depend on anything outside the file. At a branch on an unknown value both ways are followed.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias

from archwheel.binary.trace import steps, symbols
from archwheel.binary.trace.evaluate.memory import (
    ALL_BITS,
    STACK,
    Changes,
    Memory,
    Value,
    is_on_stack,
)
from archwheel.binary.trace.evaluate.values import compute, condition_holds
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import holds
from archwheel.binary.trace.machine import Machine

Registers: TypeAlias = dict[str, Value]
# How often a function has come to each branch, with the same progress.
_Visits: TypeAlias = Counter[tuple[int, Value, Value]]

_MAX_DEPTH = 64
# A loop that goes round this often with no progress is taken to have an unknown bound.
_LONGEST_LOOP, _FORKED = 512, 1 << 30
# A helper that takes more instructions than this is skipped, as an import would be.
_HELPER_INSTRUCTIONS = 20_000
# All that one evaluator may spend, so that its time is linear in the size of the code.
_FREE_INSTRUCTIONS, _INSTRUCTIONS_PER_BYTE = 1_000_000, 0.25
_EFFORT_PER_INSTRUCTION = 4
# Progress along a path: the last essential function whose address it took, and its last note.
_LAST_FUNCTION, NOTE = "last function", "note"


@dataclass
class CallSite:
    """A call that a `Model` stands in for."""

    address: int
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
        machine = Machine(layout)
        self._convention, self._lift = machine.convention, machine.lift
        self._names = {span.start: name for name, span in layout.exports.items()} | layout.imports
        self._milestones = set(essential) | {
            address
            for address, name in layout.imports.items()
            if name.startswith("_Z") and not symbols.is_platform_symbol(name)
        }
        self._callees: dict[int, tuple[int, Model | None]] = {}
        code_bytes = sum(end - start for start, end in layout.code)
        self._allowance = _FREE_INSTRUCTIONS + int(_INSTRUCTIONS_PER_BYTE * code_bytes)
        self._spent = 0
        self._stack: list[int] = []
        self._too_long: set[int] = set()
        self.cut_short = False
        # The calls and jumps that some path has come to.
        self.visited: set[int] = set()

    def run(self, function: int) -> None:
        try:
            self._explore(function, {self._convention.stack: STACK}, self._allowance)
        except _GaveUpError:
            self.cut_short = True

    def _explore(self, start: int, registers: Registers, limit: int) -> Registers | None:
        """Follow a function along every path. Returns what those that return have in common."""
        memory = self._memory
        entry = memory.checkpoint()
        pending = [(start, registers, entry)]
        visits: _Visits = Counter()
        outcomes: list[tuple[Registers, Changes]] = []
        while pending:
            address, registers, checkpoint = pending.pop()
            memory.roll_back(checkpoint)
            returned = self._follow(address, registers, pending, visits, limit)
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
        visits: _Visits,
        limit: int,
    ) -> Registers | None:
        """One path, until it returns, dies or comes to a fork that has been taken already."""
        memory, milestones = self._memory, self._milestones
        end = self._graph.function_end(address)

        def value(operand: steps.Operand) -> Value:
            return operand if isinstance(operand, int) else registers.get(operand)

        # Running off the end of a function means that its last call does not return.
        while address < end:
            self._spent += 1
            if self._spent > limit or memory.effort > _EFFORT_PER_INSTRUCTION * self._allowance:
                raise _GaveUpError
            site = address
            translated, address = self._lift(site)
            for step in translated:
                match step:
                    case steps.Compute():
                        result = compute(step.operation, value(step[2]), value(step[3]), step.size)
                        registers[step.result] = result
                        if result in milestones:
                            registers[_LAST_FUNCTION] = result
                    case steps.Store():
                        place = _offset(value(step.base), step.offset)
                        memory.store(place, value(step.source), step.size)
                    case steps.Load():
                        result = memory.load(_offset(value(step.base), step.offset), step.size)
                        registers[step.result] = result
                        if result in milestones:
                            registers[_LAST_FUNCTION] = result
                    case steps.Compare():
                        registers[steps.FLAGS] = value(step.left)
                        registers["compared"], registers["width"] = value(step.right), step.size
                    case steps.Forget():
                        registers[step.result] = None
                    case steps.Select():
                        chosen = condition_holds(step.condition, registers)
                        options = value(step.if_false), value(step.if_true)
                        registers[step.result] = None if chosen is None else options[chosen]
                    case steps.Branch():
                        self.visited.add(site)
                        taken = condition_holds(step.condition, registers, step.tested)
                        visit = site, registers.get(_LAST_FUNCTION), registers.get(NOTE)
                        visits[visit] += 1
                        if taken is None or visits[visit] > _LONGEST_LOOP:
                            if visits[visit] > _FORKED:
                                return None
                            visits[visit] = _FORKED
                            pending.append((step.target, dict(registers), memory.checkpoint()))
                        elif taken:
                            address, end = step.target, self._graph.function_end(step.target)
                            break
                    case steps.Jump():
                        self.visited.add(site)
                        target = value(step.target)
                        if self._is_tail_call(site, target):
                            returns = self._call(site, target, registers, limit, pushed=0)
                            return registers if returns else None
                        assert target is not None
                        address, end = target, self._graph.function_end(target)
                    case steps.Call():
                        self.visited.add(site)
                        pushed = self._convention.pushed_by_call
                        if not self._call(site, value(step.target), registers, limit, pushed):
                            return None
                    case steps.Return():
                        return registers
                    case steps.Trap():
                        return None
        return None

    def _is_tail_call(self, site: int, target: Value) -> bool:
        if target is None or not holds(self._graph.layout.code, target):
            return True
        is_start = self._graph.function_at(site) != target == self._graph.function_at(target)
        return is_start and self._callee(target)[1] is not None

    def _call(
        self, site: int, target: Value, registers: Registers, limit: int, pushed: int
    ) -> bool:
        """Update the registers as the call would. False if it does not return."""
        convention = self._convention
        callee, model = self._callee(target or 0)
        name = self._names.get(callee, "")
        if symbols.NEVER_RETURNS.match(name):
            return False
        kept = {key: registers.get(key) for key in convention.preserved}
        if model is None and self._is_worth_following(callee):
            inner = registers | {convention.stack: _offset(kept[convention.stack], -pushed)}
            checkpoint = self._memory.checkpoint()
            try:
                returned = self._enter(callee, inner, limit)
            except _GaveUpError:
                if callee in self._essential or self._spent > limit:
                    raise
                self._too_long.add(callee)
                self._memory.roll_back(checkpoint)
            else:
                self._memory.drop_frames(checkpoint, kept[convention.stack])
                # GCC keeps values in scratch registers that it knows a callee leaves alone.
                registers.update((returned or {}) | kept)
                return returned is not None

        kept[_LAST_FUNCTION] = registers.get(_LAST_FUNCTION)
        arguments = [registers.get(register) for register in convention.arguments]
        address = registers.get(convention.result_address)
        skipped = convention.result_address in convention.arguments
        call = CallSite(site, name, arguments, address, arguments[skipped:], registers.get(NOTE))
        result = (model or self._unmodelled)(call)
        registers.clear()
        registers.update(kept | {convention.result: result, NOTE: call.note})
        return True

    def _is_worth_following(self, callee: int) -> bool:
        """A recursive helper, such as a tree's destructor, would only multiply unknown paths."""
        if not holds(self._graph.layout.code, callee):
            return False
        return callee in self._essential or not (callee in self._too_long or callee in self._stack)

    def _enter(self, callee: int, registers: Registers, limit: int) -> Registers | None:
        if len(self._stack) > _MAX_DEPTH:
            raise _GaveUpError
        if callee not in self._essential:
            limit = min(limit, self._spent + _HELPER_INSTRUCTIONS)
        self._stack.append(callee)
        try:
            return self._explore(callee, registers, limit)
        finally:
            self._stack.pop()

    def _unmodelled(self, call: CallSite) -> Value:
        """The callee may fill in a local variable, so what was there before must not be trusted."""
        for address in {call.result_address, call.arguments[0]}:
            if is_on_stack(address):
                self._memory.store(address, None)
        return None

    def _callee(self, target: int) -> tuple[int, Model | None]:
        if target not in self._callees:
            callee = self._graph.stub_target(target)
            self._callees[target] = callee, self._model_for(callee, self._names.get(callee, ""))
        return self._callees[target]


def _offset(base: Value, offset: int) -> Value:
    return None if base is None else (base + offset) & ALL_BITS
