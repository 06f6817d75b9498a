"""Kernels behind pointers that are set at run time, which no relocation shows."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Set

import numpy as np

from archwheel.binary.trace.evaluate.memory import Memory, heap_block
from archwheel.binary.trace.graph import Graph, word_node
from archwheel.binary.trace.layout import holds, within
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.registrations import Registrations
from archwheel.binary.trace.scan.references import References, Use

# An object can only pass from one op to another as a number or as a custom class.
_HANDLE = re.compile(r"\s*\b(int|__torch__)\b(?!\[)")


def link_stored_pointers(graph: Graph, memory: Memory, used_by_ops: Set[int]) -> None:
    """Add an edge for each pointer that start-up left in a variable or on the heap."""
    layout, references = graph.layout, graph.references
    # Start-up code names each row of a table that it fills, so only others' references count.
    by_ops = np.isin(graph.nodes_of(references.sites), list(used_by_ops))
    by_ops &= within(layout.mutable, references.targets)
    taken = np.unique(references.targets[by_ops & (references.uses == Use.ADDRESS)]).tolist()
    accessed = set(references.targets[by_ops & (references.uses >= Use.READ)].tolist())
    stored = sorted(memory.stored)
    edges = set()
    for (address, value), node in zip(stored, graph.nodes(v for _, v in stored), strict=True):
        if not (target := heap_block(value) or node):
            continue
        if block := heap_block(address):
            edges.add((block, target))
        elif holds(layout.mutable, address):
            edges.add((word_node(address), target))
            if address not in accessed and (owner := bisect_right(taken, address)):
                edges.add((graph.node(taken[owner - 1]), word_node(address)))
    graph.add_edges(edges)


def doubtful_ops(
    graph: Graph, stubs: Set[int], ops: Mapping[str, Set[int]], registered: Registrations
) -> dict[str, str]:
    """The ops that may reach kernels through a pointer that other code gives them, with why."""
    references = graph.references
    launching = graph.leading_to(stubs)
    launchers = launching - stubs - registered.start_up - set().union(*ops.values())
    taking = np.isin(graph.nodes_of(references.targets), list(launchers))
    # Functions that take the address of a launcher or of a vtable with one, and so may store it.
    takers = _targets_by_user(graph, references.where(taking & (references.uses == Use.ADDRESS)))
    if not takers:
        return {}

    variables = references.where(within(graph.layout.mutable, references.targets))
    # `__dso_handle` points to itself, and everything that has a destructor names it.
    own_handles = [slot for slot, value in graph.layout.pointers.items() if slot == value]
    variables = variables.where(~np.isin(variables.targets, own_handles))
    changed = _targets_by_user(graph, variables.where(variables.uses != Use.READ))
    written = _targets_by_user(graph, variables.where(variables.uses == Use.WRITE))

    doubts, host_ops, has_maker = {}, {}, False
    for name, roots in ops.items():
        nodes = reachable(graph.edges, roots)
        others = [taker for taker, taken in takers.items() if taken.isdisjoint(nodes)]
        arguments, _, results = registered.schemas.get(name, "").partition("->")
        if nodes.isdisjoint(stubs):
            # The claim that an op launches nothing gets the wider test.
            helpers = {node for each in others for node in graph.edges[each]} - launching
            suspect = _union(changed, helpers.union(others))
            host_ops[name] = arguments if results else "int"
        else:
            suspect = _union(written, others)
            has_maker |= not nodes.isdisjoint(takers) and bool(_HANDLE.match(results or "int"))
        # What the op also writes is a cache or a flag that it shares.
        if nodes & suspect - _union(written, nodes & written.keys()):
            doubts[name] = "it uses a variable in which other code may store a kernel's launcher"
    for name, arguments in host_ops.items():
        if "__torch__" in arguments or (has_maker and _HANDLE.search(arguments)):
            doubts.setdefault(name, "it may launch kernels through an object that it is handed")
    return doubts


def _targets_by_user(graph: Graph, references: References) -> dict[int, set[int]]:
    users, targets = graph.nodes_of(references.sites), graph.nodes_used(references)
    found: dict[int, set[int]] = {}
    for user, target in zip(users.tolist(), targets.tolist(), strict=True):
        found.setdefault(user, set()).add(target)
    return found


def _union(targets: Mapping[int, Set[int]], users: Iterable[int]) -> set[int]:
    return set().union(*(targets.get(user, ()) for user in users))
