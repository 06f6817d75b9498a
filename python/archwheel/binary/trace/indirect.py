"""Kernels behind pointers that are set at run time, which no relocation shows."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Set

import numpy as np

from archwheel.binary.trace.evaluate.memory import Memory, heap_block
from archwheel.binary.trace.graph import Graph, word_node
from archwheel.binary.trace.layout import holds, within
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.scan.references import Use

# An object can only pass from one op to another as a number or as a custom class.
_HANDLE = re.compile(r"\b(int|__torch__)\b")


def link_stored_pointers(graph: Graph, memory: Memory, used_by_ops: Set[int]) -> None:
    """Add an edge for each pointer that start-up left in a variable or on the heap."""
    layout, references = graph.layout, graph.references
    # Start-up code names each row of a table that it fills, so only others' references count.
    by_ops = np.isin(graph.nodes_of(references.sites), list(used_by_ops))
    by_ops &= within(layout.mutable, references.targets)
    taken = np.unique(references.targets[by_ops & (references.uses == Use.ADDRESS)]).tolist()
    accessed = set(references.targets[by_ops & (references.uses == Use.ACCESS)].tolist())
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
    graph: Graph, stubs: Set[int], ops: Mapping[str, Set[int]], schemas: Mapping[str, str]
) -> dict[str, str]:
    """The ops that may reach kernels through a pointer that other code gives them, with why."""
    layout, references = graph.layout, graph.references
    launching = graph.leading_to(stubs)
    # A launcher's address is taken to store it, and an op's only to register it.
    stored = launching - stubs - set().union(*ops.values())
    targets, sources = graph.nodes_of(references.targets), graph.nodes_of(references.sites)
    taking = (references.uses == Use.ADDRESS) & np.isin(targets, list(stored))
    takers: dict[int, set[int]] = {}
    for source, target in zip(sources[taking].tolist(), targets[taking].tolist(), strict=True):
        takers.setdefault(source, set()).add(target)
    if not takers:
        return {}

    # The variables that such an address may end up in: the taker's own and its callees'.
    in_variable = within(layout.mutable, references.targets)
    variables = {*targets[in_variable].tolist()}
    variables.update(map(word_node, references.targets[in_variable].tolist()))
    holding: dict[int, set[int]] = {}
    for taker, launchers in takers.items():
        callees = [node for node in graph.edges[taker] if node not in launching]
        near = {node for each in (taker, *callees) for node in graph.edges.get(each, ())}
        for variable in near & variables:
            holding.setdefault(variable, set()).update(launchers)

    doubts, makers, host_ops = {}, [], []
    for name, roots in ops.items():
        nodes = reachable(graph.edges, roots)
        if any(holding[variable].isdisjoint(nodes) for variable in nodes & holding.keys()):
            doubts[name] = "it uses a variable in which other code may store a kernel's launcher"
        arguments, _, results = schemas.get(name, name).partition("->")
        if nodes.isdisjoint(stubs):
            host_ops.append((name, arguments if results else "int"))
        elif not nodes.isdisjoint(takers) and _HANDLE.search(results or "int"):
            makers.append(name)
    for name, arguments in host_ops:
        if "__torch__" in arguments or (makers and _HANDLE.search(arguments)):
            doubts.setdefault(name, "it may launch kernels through an object that it is handed")
    return doubts
