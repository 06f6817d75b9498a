"""Functions and ops that code finds by name at run time, seen from the names that it holds."""

import re
from collections.abc import Mapping, Set

from archwheel.binary.trace import symbols
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import Layout, holds
from archwheel.binary.trace.reach import reachable

_PLATFORM_FUNCTION = re.compile(
    rb"(?:(?:cu|cuda|cublas|cudnn|nccl|nvml|nvrtc)[A-Z]|torch_)\w{1,64}(?=\0)"
)
_OP_NAME_END = re.compile(rb"::\w{1,128}(?=\0)")
# Only a linked-in CUDA runtime looks this one up.
_RUNTIME_MARK = "cuMipmappedArrayCreate"


class Lookups:
    def __init__(self, layout: Layout, imports: Mapping[int, str]) -> None:
        self._imports = imports
        texts = layout.find_texts(_PLATFORM_FUNCTION).items()
        self._functions = {at: name for at, name in texts if symbols.is_platform_symbol(name)}
        finds_ops = any(map(symbols.FINDS_OP.match, imports.values()))
        self.op_names = layout.find_texts(_OP_NAME_END) if finds_ops else {}
        # Functions of a linked-in CUDA runtime that share helpers with its launch functions.
        # `as_imports` finds them.
        self.runtime: Set[int] = frozenset()
        self.texts = [*self._functions, *self.op_names]

    def as_imports(self, graph: Graph, stubs: Set[int]) -> dict[int, str]:
        """The functions that are as good as imported. Cuts the edges that would mislead."""
        named = {
            at: name for at, name in self._functions.items() if symbols.loads_or_launches(name)
        }
        # A `dlsym` beside the name of one of NVIDIA's or torch's functions is explained by it.
        naming = {node for text in self._functions for node in graph.sources.get(text, ())}
        explained = naming.union(*(graph.edges[node] for node in naming))
        dlsym = {at for at, name in self._imports.items() if symbols.FINDS_FUNCTION.match(name)}

        # A linked-in runtime looks up every driver function, which says nothing of its callers.
        marks = [at for at, name in self._functions.items() if name == _RUNTIME_MARK]
        loaders = {node for mark in marks for node in graph.sources.get(mark, ())}
        called = {node for stub in stubs for node in graph.edges.get(stub, ())}
        launches = called & graph.leading_to(loaders) - stubs
        inner = _callees(graph, launches) - stubs
        inner |= _callees(graph, inner)
        users = {user for node in inner for user in graph.sources[node]}
        self.runtime = users - graph.leading_to(stubs)
        if dlsym:
            graph.remove_edges(explained | reachable(graph.edges, launches), dlsym)
        graph.remove_edges(loaders)
        return named | dict.fromkeys(launches, "cudaLaunchKernel")


def _callees(graph: Graph, functions: Set[int]) -> set[int]:
    targets = (node for each in functions for node in graph.edges.get(each, ()))
    return {node for node in targets if holds(graph.layout.code, node)}
