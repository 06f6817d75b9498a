"""The dynamic shared memory that kernels are launched with, where it is a constant."""

import re
from collections.abc import Iterator, Set

import numpy as np

from archwheel.binary import elf
from archwheel.binary.trace.evaluate.evaluator import CallSite, Evaluator
from archwheel.binary.trace.evaluate.memory import Memory, Value, is_on_stack
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import Layout, Span
from archwheel.binary.trace.scan.references import Use

# cudaFuncAttributeMaxDynamicSharedMemorySize, and cudaLaunchConfig_t::dynamicSmemBytes.
_MAX_DYNAMIC_SHARED, _CONFIG_FIELD = 8, 24
_LARGEST_REQUEST = (1 << 20) - 1
# `mov edx, N` and `mov esi, 8`, side by side in either order.
_X86_SETS_ATTRIBUTE = re.compile(rb"\xbe\x08\0\0\0")
_X86_SETS_SIZE = re.compile(rb"\xba(..[\x01-\x0f]\0)", re.DOTALL)
_X86_NEARBY = 48
# `mov w1, #8`.
_ARM_SETS_ATTRIBUTE = b"\x01\x01\x80\x52"


def constant_requests(graph: Graph, stubs: Set[int], above: int) -> dict[int, int]:
    """The size for each of these kernels that is always given more than `above` bytes.

    That takes two witnesses: the `cudaFuncSetAttribute` that any large request needs, known by its
    arguments since a linked-in runtime has no names, and a launch with the same number.
    """
    references = graph.references
    taking = (references.uses == Use.ADDRESS) & np.isin(references.targets, list(stubs))
    allowed: dict[int, set[Value]] = {}
    passed: dict[int, set[Value]] = {}
    memory = Memory(graph.layout)
    function: int  # the one being evaluated

    def note(call: CallSite) -> Value:
        first, second, third = call.arguments[:3]
        if first is not None and first in stubs and second == _MAX_DYNAMIC_SHARED:
            allowed.setdefault(first, set()).add(third)
        else:
            passed[function].update(call.arguments)
            if first is not None and is_on_stack(first):
                passed[function].add(memory.load(first + _CONFIG_FIELD))
        return None

    evaluator = Evaluator(graph, memory, lambda *_: note, essential=())
    pending = [
        each
        for each in graph.users(taking)
        if may_ask_more(graph.layout, Span(each, graph.function_end(each)), above)
    ]
    while pending:
        if (function := pending.pop()) not in passed:
            passed[function] = set()
            known = len(allowed)
            evaluator.run(function)
            pending += (user for stub in list(allowed)[known:] for user in _users(graph, stub))
    if evaluator.cut_short:
        return {}
    smallest = {stub: min(size or 0 for size in sizes) for stub, sizes in allowed.items()}
    return {
        stub: size
        for stub, size in smallest.items()
        if above < size <= _LARGEST_REQUEST
        and any(size in passed[user] for user in _users(graph, stub))
    }


def _users(graph: Graph, stub: int) -> Iterator[int]:
    return (user for user in graph.sources.get(stub, ()) if graph.function_at(user) == user)


def may_ask_more(layout: Layout, span: Span, above: int) -> bool:
    """A look at the bytes, which spares evaluating thousands of launchers."""
    for _, code in layout.stored([span]):
        if layout.file.machine == elf.EM_AARCH64:
            return _ARM_SETS_ATTRIBUTE in code
        return any(
            int.from_bytes(size, "little") > above
            for match in _X86_SETS_ATTRIBUTE.finditer(code)
            for size in _X86_SETS_SIZE.findall(
                code, max(match.start() - _X86_NEARBY, 0), match.end() + _X86_NEARBY
            )
        )
    return False
