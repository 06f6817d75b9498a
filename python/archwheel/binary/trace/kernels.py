"""The host stub of each kernel, from the code that registers kernels with the CUDA runtime."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from archwheel.binary.buffer import FormatError
from archwheel.binary.trace.evaluate.evaluator import CallSite, Evaluator
from archwheel.binary.trace.evaluate.memory import Memory, Value
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import Addresses, Layout, within
from archwheel.binary.trace.scan.references import Use

_MANGLED_START = re.compile(rb"\0(?=_Z|__nv_static)")
_NO_THREAD_LIMIT = 0xFFFFFFFF


@dataclass
class Kernels:
    # Kernel names, by the address that host code launches them with.
    stubs: dict[int, set[str]] = field(default_factory=dict)
    registering_functions: set[int] = field(default_factory=set)


def mangled_names(layout: Layout) -> list[int]:
    """Where the constants hold texts that may be kernels' names."""
    return [
        start + match.end()
        for start, constants in layout.stored(layout.constants if layout.fatbin_wrappers else [])
        for match in _MANGLED_START.finditer(constants)
    ]


def find_kernels(graph: Graph, names: list[int]) -> Kernels:
    """A stripped library with the runtime linked in has no `__cudaRegisterFunction` to look for,
    so that call is known by its arguments: a stub, the same name twice, and -1."""
    layout, references = graph.layout, graph.references
    found, understood, memory = Kernels(), set(), Memory(layout)

    def register(call: CallSite) -> Value:
        _, stub, name, same_name, limit, _ = call.arguments
        has_shape = name == same_name and limit and limit % 2**32 == _NO_THREAD_LIMIT
        if stub and has_shape and (text := memory.text(name)):
            found.stubs.setdefault(stub, set()).add(text)
            understood.add(call.address)
            found.registering_functions.add(graph.function_at(call.address))
        return None

    evaluator = Evaluator(graph, memory, lambda *_: register, essential=())
    imported = [at for at, name in layout.imports.items() if name == "__cudaRegisterFunction"]
    if imported:
        calls = np.isin(references.targets, imported)
        sites = references.sites[calls & (references.uses == Use.BRANCH)]
        for site, stub, name in _plain_calls(graph, sites, names):
            register(
                CallSite(site, "", [None, stub, name, name, _NO_THREAD_LIMIT, None], None, [], None)
            )
        for function in graph.users(calls & ~np.isin(references.sites, list(understood))):
            evaluator.run(function)
        if understood.issuperset(sites.tolist()):
            return found
        raise FormatError("the arguments with which it registers a kernel could not be worked out")

    taken = set(references.targets[references.uses == Use.ADDRESS].tolist())
    for function in graph.users(within(layout.fatbin_wrappers, references.targets)):
        evaluator.run(function)
        # Unoptimised code and -rdc hand the work to a callback.
        if function not in found.registering_functions:
            for callback in taken.intersection(graph.edges.get(function, ())):
                evaluator.run(callback)
    if evaluator.cut_short:
        raise FormatError("the code that registers its kernels is too long to follow")
    return found


def _plain_calls(
    graph: Graph, sites: Addresses, names: list[int]
) -> Iterator[tuple[int, int, int]]:
    """The site, stub and name of each call that takes just those two since the call before it.

    Nearly all do, and evaluating thousands of them would take a third of the whole trace.
    """
    references = graph.references
    is_call = references.uses == Use.BRANCH
    borders = np.unique(np.concatenate([references.sites[is_call], graph.functions]))
    runs = borders.searchsorted(references.sites)
    taken = (references.uses == Use.ADDRESS) & np.isin(runs, borders.searchsorted(sites))
    stubs: dict[int, set[int]] = {}
    texts: dict[int, set[int]] = {}
    kinds = within(graph.layout.code, references.targets), np.isin(references.targets, names)
    for found, kind in zip((stubs, texts), kinds, strict=True):
        ends, targets = borders[runs[taken & kind]], references.targets[taken & kind]
        for site, target in zip(ends.tolist(), targets.tolist(), strict=True):
            found.setdefault(site, set()).add(target)
    plain = {
        site for site in stubs.keys() & texts.keys() if len(stubs[site]) == len(texts[site]) == 1
    }
    # Where one call is not plain, its arguments may have been loaded before another's.
    irregular = {graph.function_at(site) for site in sites.tolist() if site not in plain}
    for site in sorted(plain):
        if graph.function_at(site) not in irregular:
            yield site, min(stubs[site]), min(texts[site])
