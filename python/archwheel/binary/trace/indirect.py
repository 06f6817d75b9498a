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
from archwheel.binary.trace.results import SHARES_A_VARIABLE
from archwheel.binary.trace.scan.references import References, Use

# An object can only pass from one op to another as a number or as a custom class.
_HANDLE = re.compile(r"\s*\b(int|__torch__)\b(?!\[)")


def detach_op_tables(graph: Graph, start_up: Set[int], roots: Set[int]) -> None:
    """A table of ops that start-up reads word by word is no part of the object before it."""
    reads = graph.references.where(graph.references.uses == Use.READ)
    reads = reads.where(np.isin(graph.nodes_of(reads.sites), list(start_up)))
    slots = [slot for slot in reads.targets.tolist() if graph.layout.pointers.get(slot) in roots]
    graph.remove_edges(set(graph.nodes(slots)), set(map(word_node, slots)))


def link_stored_pointers(graph: Graph, memory: Memory, used_by_ops: Set[int]) -> set[int]:
    """Add an edge for each pointer that start-up stored. Returns the variables that it filled."""
    layout, references = graph.layout, graph.references
    # Start-up code names each row of a table that it fills, so only others' references count.
    by_ops = np.isin(graph.nodes_of(references.sites), list(used_by_ops))
    by_ops &= within(layout.mutable, references.targets)
    taken = np.unique(references.targets[by_ops & (references.uses == Use.ADDRESS)]).tolist()
    accessed = set(references.targets[by_ops & (references.uses >= Use.READ)].tolist())
    stored = sorted(memory.stored)
    edges, filled = set(), set()
    for (address, value), node in zip(stored, graph.nodes(v for _, v in stored), strict=True):
        if not (target := heap_block(value) or node):
            continue
        if block := heap_block(address):
            edges.add((block, target))
        elif holds(layout.mutable, address):
            edges.add((word_node(address), target))
            filled.add(word_node(address))
            if address not in accessed and (owner := bisect_right(taken, address)):
                edges.add((graph.node(taken[owner - 1]), word_node(address)))
    graph.add_edges(edges)
    return filled


def doubtful_ops(
    graph: Graph,
    stubs: Set[int],
    ops: Mapping[str, Set[int]],
    registered: Registrations,
    filled: Set[int],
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

    # A launcher that start-up took and that was not seen to be stored may be in any of its tables.
    used = reachable(graph.edges, set().union(*ops.values()))
    started = _union(takers, reachable(graph.edges, graph.layout.initializers) - used)
    is_lost = bool(reachable(graph.edges, started) & stubs - used - reachable(graph.edges, filled))
    incomplete = filled & launching if is_lost else set()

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
            doubts[name] = SHARES_A_VARIABLE
        if not nodes.isdisjoint(incomplete):
            doubts[name] = "it uses a table of launchers whose filling could not be followed"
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
