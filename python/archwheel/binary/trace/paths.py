"""What every path through a function does: whether any returns, and what it launched on the way.

Where the code cannot be followed, the answer is the harmless one: it returns, and its kernels ran.
"""

import re
from collections.abc import Iterable, Mapping, Set
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple

import numpy as np

from archwheel.binary.trace import steps, symbols
from archwheel.binary.trace.evaluate.values import compute, condition_holds
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import holds
from archwheel.binary.trace.machine import Machine
from archwheel.binary.trace.scan.references import Use

# `<<<>>>` launches only if these return 0, which they do.
_CONFIGURES_LAUNCH = ("__cudaPushCallConfiguration", "__cudaPopCallConfiguration")
# Work that is left to torch or to NVIDIA's libraries, other than making and viewing tensors.
_DELEGATES = re.compile(
    r"""cublas\w*(emm|atmul) | cudnn | cusparse | nccl | aoti_torch_cuda_\w+_out
      | _ZN2at4_ops\d+(?!\d|empty|zero|full|fill|new_|view|reshape|contiguous|select|slice|to_)""",
    re.VERBOSE,
)
_MAX_DEPTH = 24
# Instructions that one op may cost. What is left of an op that only throws is short.
_FOR_LAUNCHES, _FOR_THROWS = 20_000, 1_500


class _Ways(IntFlag):
    """The ways in which a function can return without having launched a dead kernel."""

    NONE = 0
    IDLE = 1
    LAUNCHED = 2


class _Block(NamedTuple):
    """Straight-line code, up to a call or a jump."""

    end: int
    successors: tuple[int, ...] = ()
    # 0 if it calls nothing, or through a pointer.
    callee: int = 0
    # The known ones of the call's first two arguments, where a launch has its kernel.
    arguments: frozenset[int] = frozenset()
    returns: bool = False
    # It jumps through a pointer, so anywhere.
    is_lost: bool = False


class _Question(NamedTuple):
    dead: Set[int]
    # The functions that are looked into. Others are taken to return.
    followed: Set[int]
    # All that leads to useful work.
    working: Set[int]
    answers: dict[int, _Ways]


class Paths:
    def __init__(self, graph: Graph, launches: Mapping[int, str], runtime: Set[int]) -> None:
        """`launches` names what is as good as imported. Calls to the `runtime` succeed."""
        self._graph, self._machine, self._runtime = graph, Machine(graph.layout), runtime
        self._names = graph.layout.imports | dict(launches)
        self._blocks: dict[tuple[int, bool], _Block] = {}
        self._allowance = 0

    def never_returning(self, functions: Mapping[str, Iterable[Set[int]]]) -> set[str]:
        """The ops of which every implementation has a root that cannot return."""
        ends = [at for at, name in self._names.items() if symbols.NEVER_RETURNS.match(name)]
        question = _Question(set(), self._graph.leading_to(ends), set(), {})
        found = set()
        for name, implementations in functions.items():
            self._allowance = _FOR_THROWS
            each = (
                any(not self._ways(root, question) for root in sorted(roots))
                for roots in implementations
            )
            if all(each):
                found.add(name)
        return found

    def blocked(self, ops: Mapping[str, Set[int]], dead: Set[int], useful: Set[int]) -> set[str]:
        """The ops that reach `useful` nodes only on paths that also launch a `dead` kernel."""
        graph = self._graph
        delegates = {at for at, name in self._names.items() if _DELEGATES.match(name)}
        to_dead, to_useful = graph.leading_to(dead), graph.leading_to(useful)
        question = _Question(dead, to_dead, to_useful | graph.leading_to(delegates), {})
        found = set()
        for name, roots in ops.items():
            self._allowance = _FOR_LAUNCHES
            if (launching := roots & to_useful) and launching <= to_dead:
                ways = (self._ways(root, question) for root in sorted(launching))
                if not any(_Ways.LAUNCHED in each for each in ways):
                    found.add(name)
        return found

    def _ways(self, function: int, question: _Question, depth: int = 0) -> _Ways:
        if function in question.dead or symbols.NEVER_RETURNS.match(self._names.get(function, "")):
            return _Ways.NONE
        harmless = _Ways.LAUNCHED if function in question.working else _Ways.IDLE
        if (
            function not in question.followed
            or depth > _MAX_DEPTH
            or self._allowance < 0
            or not holds(self._graph.layout.code, function)
        ):
            return harmless
        if function not in question.answers:
            question.answers[function] = harmless
            if not self._catches(function):
                question.answers[function] = self._search(function, question, depth, harmless)
        return question.answers[function]

    def _search(self, function: int, question: _Question, depth: int, harmless: _Ways) -> _Ways:
        found = _Ways.NONE
        pending, seen = [(function, False, _Ways.IDLE)], set()
        while pending and harmless not in found:
            if (state := pending.pop()) in seen:
                continue
            seen.add(state)
            start, after_success, way = state
            block = self._block(start, after_success)
            if block.is_lost or self._allowance < 0:
                return harmless
            name = self._names.get(block.callee, "")
            if symbols.RUNTIME_LAUNCH.match(name) and self._launches_dead(start, block, question):
                continue
            if not (called := self._ways(block.callee, question, depth + 1)):
                continue
            if _Ways.LAUNCHED in called or self._takes(start, block.end, question.working):
                way = _Ways.LAUNCHED
            if block.returns:
                found |= way
            succeeds = name in _CONFIGURES_LAUNCH or (
                block.callee in self._runtime and block.arguments.isdisjoint(question.followed)
            )
            pending += ((successor, succeeds, way) for successor in block.successors)
        return found

    def _launches_dead(self, start: int, block: _Block, question: _Question) -> bool:
        # With the runtime linked in, the kernel's own launcher stands for the launch function.
        if block.callee in question.followed or block.callee in question.working:
            return block.callee not in question.working
        # CUDA 13 launches a handle, which the same function gets from the kernel's address.
        whole = self._graph.function_at(start), self._graph.function_end(start)
        return not block.arguments.isdisjoint(question.dead) or (
            self._takes(*whole, question.dead) and not self._takes(*whole, question.working)
        )

    def _takes(self, start: int, end: int, nodes: Set[int]) -> bool:
        """Whether the code takes the address of any of the nodes, or reads a pointer to one."""
        sites, taken = self._taken
        first, last = sites.searchsorted((start, end))
        return not nodes.isdisjoint(taken[first:last].tolist())

    @cached_property
    def _taken(self) -> tuple[np.ndarray, np.ndarray]:
        references = self._graph.references.where(self._graph.references.uses != Use.BRANCH)
        references = references.where(np.argsort(references.sites))
        return references.sites, self._graph.nodes_used(references)

    def _catches(self, function: int) -> bool:
        """Whether it may go on after a throw. GCC moves the handler out, and jumps there."""
        handlers, sites = self._handlers
        first, last = sites.searchsorted((function, self._graph.function_end(function)))
        return function in handlers or any(
            not any(isinstance(step, steps.Call) for step in self._machine.lift(site)[0])
            for site in sites[first:last].tolist()
        )

    @cached_property
    def _handlers(self) -> tuple[set[int], np.ndarray]:
        """The functions that catch, and the sites that call or jump to one."""
        graph = self._graph
        begins = [at for at, name in self._names.items() if name == "__cxa_begin_catch"]
        handlers = graph.users(np.isin(graph.references.targets, begins))
        branches = graph.references.where(graph.references.uses == Use.BRANCH)
        return set(handlers), np.sort(
            branches.sites[np.isin(graph.nodes_of(branches.targets), handlers)]
        )

    def _block(self, start: int, after_success: bool) -> _Block:
        if (start, after_success) not in self._blocks:
            self._blocks[start, after_success] = self._read_block(start, after_success)
        return self._blocks[start, after_success]

    def _read_block(self, address: int, after_success: bool) -> _Block:
        graph, convention = self._graph, self._machine.convention
        known: dict[str, int | None] = {convention.result: 0} if after_success else {}
        function, end = graph.function_at(address), graph.function_end(address)

        def value(operand: steps.Operand) -> int | None:
            return operand if isinstance(operand, int) else known.get(operand)

        def call(target: int | None, *, returns: bool) -> _Block:
            arguments = frozenset(filter(None, map(known.get, convention.arguments[:2])))
            # Running off the end of a function means that its last call does not return.
            following = () if returns or address >= end else (address,)
            return _Block(address, following, graph.stub_target(target or 0), arguments, returns)

        while address < end and self._allowance >= 0:
            self._allowance -= 1
            translated, address = self._machine.lift(address)
            for step in translated:
                match step:
                    case steps.Compute(result, operation, left, right, size):
                        known[result] = compute(operation, value(left), value(right), size)
                    case steps.Load(result, base, offset):
                        slot = compute("add", value(base), offset, 8) or 0
                        is_fixed = slot and holds(graph.layout.got, slot)
                        known[result] = graph.layout.pointers.get(slot) if is_fixed else None
                    case steps.Compare(left, right, size):
                        known |= {steps.FLAGS: value(left), "compared": value(right), "width": size}
                    case steps.Forget(result) | steps.Select(result):
                        known[result] = None
                    case steps.Branch(condition, target, tested):
                        taken = condition_holds(condition, known, tested)
                        both = (target, address)
                        return _Block(address, both if taken is None else (both[not taken],))
                    case steps.Jump(operand):
                        if (to := value(operand)) is None:
                            return _Block(address, is_lost=True)
                        is_code = holds(graph.layout.code, to)
                        if is_code and (to == function or graph.function_at(to) != to):
                            return _Block(address, (to,))
                        return call(to, returns=True)
                    case steps.Call(operand):
                        return call(value(operand), returns=False)
                    case steps.Return():
                        return _Block(address, returns=True)
                    case steps.Trap():
                        return _Block(address)
        return _Block(address, is_lost=True)
