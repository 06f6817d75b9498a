"""Traces one library: from its registrations, through its graph, to its kernels."""

from collections.abc import Sequence, Set

from archwheel.binary import elf
from archwheel.binary.buffer import FormatError
from archwheel.binary.trace import indirect, symbols
from archwheel.binary.trace.devices import blocked_ops, shared_requests
from archwheel.binary.trace.evaluate.memory import Memory
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.kernels import find_kernels, mangled_names
from archwheel.binary.trace.layout import Layout
from archwheel.binary.trace.linking import link_libraries
from archwheel.binary.trace.lookups import Lookups
from archwheel.binary.trace.paths import Paths
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.registrations import REGISTERS_OP, find_registrations
from archwheel.binary.trace.results import Device, LibraryTrace, Routes
from archwheel.binary.trace.scan import arm, x86
from archwheel.binary.trace.shared_memory import may_ask_more
from archwheel.binary.trace.variants import Records

# A library with no kernels or ops may still pass calls on to one. Only small ones are read for it.
_LARGEST_GO_BETWEEN = 1 << 21
# The same for one that is read only for its kernels' shared memory.
_LARGEST_WITHOUT_OPS = 1 << 24
_ALL_OPS = "<all ops>"


def trace_library(file: elf.Elf, devices: Sequence[Device] = ()) -> LibraryTrace:
    """The torch ops of a host library and their kernels. Nothing in the library is run.

    Damaged ELF tables raise `FormatError`. Code that cannot be followed gives untraced ops.
    """
    if symbols.is_platform_library(file.soname or ""):
        return LibraryTrace()
    layout = Layout(file)
    has_ops = any(map(REGISTERS_OP.match, layout.imports.values()))
    imports = _imports_of_interest(layout)
    is_large = sum(end - start for start, end in layout.code) > _LARGEST_GO_BETWEEN
    if not has_ops and not layout.fatbin_wrappers and (is_large or not imports):
        return _outline(layout, imports)
    try:
        trace = _trace(layout, imports, devices)
    except FormatError as error:
        problems = {_ALL_OPS: f"the library's code cannot be followed: {error}"} if has_ops else {}
        ops: dict[str, set[int]] = {name: set() for name in problems}
        trace = LibraryTrace(routes=Routes(ops=ops, problems=problems))
    return link_libraries({"": trace})[""]


def is_worth_tracing(file: elf.Elf, devices: Sequence[Device]) -> bool:
    """For its own sake. Any other matters only once an op is known to call it."""
    if any(REGISTERS_OP.match(each.name) for each in file.dynamic_symbols if not each.defined):
        return True
    layout = Layout(file)
    limits = [device.shared_bytes for device in devices if device.shared_bytes]
    return (
        bool(limits and layout.fatbin_wrappers)
        and sum(end - start for start, end in layout.code) <= _LARGEST_WITHOUT_OPS
        and any(may_ask_more(layout, span, min(limits)) for span in layout.code)
    )


def _outline(layout: Layout, imports: dict[int, str]) -> LibraryTrace:
    routes = Routes(
        edges={0: list(imports)},
        imports=imports,
        exports=dict.fromkeys(layout.exports, 0),
        soname=layout.file.soname,
        needed=layout.file.needed,
        is_outline=True,
    )
    return LibraryTrace(routes=routes)


def _imports_of_interest(layout: Layout) -> dict[int, str]:
    file = layout.file
    ignored = {symbol.name for symbol in file.dynamic_symbols if symbol.binding == elf.STB_WEAK}
    for symbol, version in zip(file.dynamic_symbols, file.symbol_versions, strict=False):
        need = file.version_needs.get(version)
        if need and symbols.is_system_library(need.library):
            ignored.add(symbol.name)
    return {
        address: name
        for address, name in layout.imports.items()
        if symbols.affects_launches(name)
        or not (name in ignored or symbols.is_platform_symbol(name))
    }


def _trace(layout: Layout, imports: dict[int, str], devices: Sequence[Device]) -> LibraryTrace:
    file, records = layout.file, Records(layout)
    lookups = Lookups(layout, imports)
    op_names = lookups.op_names
    names = mangled_names(layout)
    graph = _graph(layout, lookups.texts, names, records)

    found = find_kernels(graph, names)
    kernels: dict[int, set[str]] = {}
    for node, aliases in zip(graph.nodes(found.stubs), found.stubs.values(), strict=True):
        kernels.setdefault(node, set()).update(aliases)
    imports = imports | lookups.as_imports(graph, kernels.keys())
    graph.remove_edges(found.registering_functions, kernels.keys())
    graph.remove_edges(kernels)
    variants, launches = records.resolve(graph, kernels)

    memory = Memory(layout)
    registered = find_registrations(graph, memory, also=graph.leading_to(kernels))
    ops = {
        name: set(graph.nodes(each.roots)) - {0}
        for name, each in registered.implementations.items()
        if each.by_key or each.problem
    }
    exported = graph.nodes(span.start for span in layout.exports.values())
    exports = dict(zip(layout.exports, exported, strict=True))
    entries = set().union(*ops.values()) or set(exports.values())
    indirect.detach_op_tables(graph, registered.start_up, entries)
    filled = indirect.link_stored_pointers(graph, memory, reachable(graph.edges, entries))
    graph.limit_walks(ops.values())
    problems = indirect.doubtful_ops(graph, kernels.keys(), ops, registered, filled)
    problems |= {name: e.problem for name, e in registered.implementations.items() if e.problem}

    requests = shared_requests(graph, kernels, devices)
    paths = Paths(graph, imports, lookups.runtime)
    launching = graph.leading_to(kernels)
    throwing = paths.never_returning(
        {
            name: registered.implementations[name].for_cuda
            for name, roots in ops.items()
            if name not in problems and roots.isdisjoint(launching)
        }
    )
    elsewhere = {at for at, name in imports.items() if not symbols.is_system_symbol(name)}
    dead = [device.dead | device.refuses(requests) for device in devices]
    blocked = blocked_ops(paths, ops, kernels, elsewhere | op_names.keys(), dead)

    edges = _leading_edges(graph, kernels.keys() | imports.keys() | op_names.keys())
    return LibraryTrace(
        declared=frozenset(registered.schemas.keys() - ops.keys()),
        variants=variants,
        launches=launches,
        kernels=frozenset().union(*kernels.values()),
        shared_requests=requests,
        routes=Routes(
            edges,
            kernels,
            imports,
            op_names,
            exports,
            ops,
            problems,
            file.soname,
            file.needed,
            throwing=throwing,
            blocked=blocked,
        ),
    )


def _graph(layout: Layout, texts: list[int], names: list[int], records: Records) -> Graph:
    if layout.file.machine == elf.EM_X86_64:
        references = x86.scan(layout, texts + names)
    elif layout.file.machine == elf.EM_AARCH64:
        references = arm.scan(layout, texts + names)
    else:
        raise FormatError("it is for neither x86-64 nor aarch64")
    return Graph(layout, references, texts, records.objects())


def _leading_edges(graph: Graph, ends: Set[int]) -> dict[int, list[int]]:
    leading = graph.leading_to(ends)
    return {
        node: [target for target in graph.edges[node] if target in leading]
        for node in leading & graph.edges.keys()
    }
