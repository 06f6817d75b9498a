"""Reachability in a directed graph."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(edges: Mapping[Node, Collection[Node]], roots: Iterable[Node]) -> set[Node]:
    """The roots and all that they lead to."""
    frontier = set(roots)
    seen = set(frontier)
    while frontier:
        frontier = set().union(*[edges.get(node, ()) for node in frontier]) - seen
        seen |= frontier
    return seen


def reverse(edges: Mapping[Node, Collection[Node]]) -> dict[Node, list[Node]]:
    sources = defaultdict(list)
    for source, targets in edges.items():
        for target in targets:
            sources[target].append(source)
    return dict(sources)
