"""Each op's kernels, followed into the other libraries that ship with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from os.path import commonpath

from archwheel.binary.host import LOADS_KERNELS
from archwheel.binary.trace import symbols
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.results import SHARES_A_VARIABLE, LibraryTrace, Routes, TracedOp

_COMPILES = "it compiles or loads kernels at run time"
_LAUNCHES_COMPILED = "it launches kernels that are compiled or loaded at run time"
_NOT_READ = "in a library that was not read"
_MADE_AT_RUN_TIME = (_COMPILES, _LAUNCHES_COMPILED)


def link_libraries(traces: Mapping[str, LibraryTrace]) -> dict[str, LibraryTrace]:
    """The same traces, with ops followed across libraries. The keys are the libraries' paths."""
    linker = _Linker({path: trace.routes for path, trace in traces.items()})
    implemented = {name for trace in traces.values() for name in trace.routes.ops}
    return {
        path: replace(
            trace,
            ops=tuple(linker.follow(path, name) for name in sorted(trace.routes.ops)),
            declared=trace.declared - implemented,
        )
        for path, trace in traces.items()
    }


@dataclass
class _Reach:
    """Where an op's code leads."""

    kernels: dict[str, set[str]] = field(default_factory=dict)
    # Symbols that no library of the input defines.
    outside: set[str] = field(default_factory=set)
    # The libraries on the way whose code was not read.
    outlines: set[str] = field(default_factory=set)
    problem: str | None = None

    @property
    def doubt(self) -> str | None:
        return self.problem or _doubt(self.outside, bool(self.kernels))


class _Linker:
    def __init__(self, libraries: Mapping[str, Routes]) -> None:
        self._libraries = libraries
        wanted = {name for routes in libraries.values() for name in routes.imports.values()}
        self._exporters, self._implementers = defaultdict(list), defaultdict(list)
        for path, routes in libraries.items():
            for name in wanted & routes.exports.keys():
                self._exporters[name].append(path)
            for name in routes.ops:
                self._implementers[name].append(path)

    def follow(self, home: str, name: str) -> TracedOp:
        reach = self._walk(home, name, through_outlines=False)
        problem, outside = reach.doubt, reach.outside
        if reach.outlines and not reach.kernels and not problem:
            # An outline can show that there is no way to a kernel, but not which way is taken.
            widest = self._walk(home, name, through_outlines=True)
            outside = widest.outside
            if widest.kernels or widest.doubt:
                library = min(reach.outlines)
                problem = f"it calls {library}, which may launch kernels and is too large to follow"
        unread = frozenset(filterfalse(symbols.is_system_symbol, outside))
        if problem:
            # What an op shares on its way to another library is a handle of that library's.
            shares_handle = problem == SHARES_A_VARIABLE and bool(unread) and not reach.kernels
            return TracedOp(
                name,
                untraced=problem,
                compiles_kernels=problem in _MADE_AT_RUN_TIME,
                only_calls_out=shares_handle or problem.endswith(_NOT_READ),
                too_large=frozenset(() if reach.doubt else reach.outlines),
                unread=unread,
            )
        kernels = {path: frozenset(names) for path, names in reach.kernels.items()}
        blocked = self._libraries[home].blocked
        return TracedOp(
            name,
            kernels.pop(home, frozenset()),
            kernels,
            unread=unread,
            only_throws=all(
                name in self._libraries[at].throwing for at in self._implementers[name]
            ),
            blocked_on=frozenset(device for device, ops in enumerate(blocked) if name in ops),
        )

    def _walk(self, home: str, name: str, through_outlines: bool) -> _Reach:
        reach = _Reach()
        pending: list[tuple[str, Iterable[int]]] = []
        seen: set[tuple[str, str]] = set()

        def enter_op(path: str, op: str) -> None:
            if (path, op) not in seen:
                seen.add((path, op))
                pending.append((path, self._libraries[path].ops[op]))
                reach.problem = reach.problem or self._libraries[path].problems.get(op)

        enter_op(home, name)
        while pending:
            path, roots = pending.pop()
            routes = self._libraries[path]
            if routes.is_outline and routes.imports and not through_outlines:
                reach.outlines.add(path)
                continue
            nodes = reachable(routes.edges, roots)
            for node in nodes & routes.kernels.keys():
                reach.kernels.setdefault(path, set()).update(routes.kernels[node])
            imports = {routes.imports[node] for node in nodes & routes.imports.keys()}
            entries = defaultdict(list)
            for symbol in imports:
                exporters = self._exporters.get(symbol)
                if not exporters or symbols.is_platform_symbol(symbol):
                    reach.outside.add(symbol)
                    continue
                provider = self._nearest(path, exporters)
                if (provider, symbol) not in seen:
                    seen.add((provider, symbol))
                    entries[provider].append(self._libraries[provider].exports[symbol])
            pending += entries.items()
            if any(map(symbols.FINDS_OP.match, imports)):
                for called in {routes.op_names[node] for node in nodes & routes.op_names.keys()}:
                    if called in self._implementers:
                        enter_op(self._nearest(path, self._implementers[called]), called)
        return reach

    def _nearest(self, user: str, candidates: list[str]) -> str:
        """A wheel may hold one build for each kind of GPU, all with the same symbols."""
        needed = self._libraries[user].needed

        def closeness(path: str) -> tuple[bool, int]:
            name = self._libraries[path].soname or path.rpartition("/")[2]
            return path == user or name in needed, len(commonpath([f"/{user}", f"/{path}"]))

        return max(candidates, key=closeness)


def _doubt(outside: set[str], has_kernels: bool) -> str | None:
    """Why the kernels that were found may not be the ones that the op runs."""
    if any(map(LOADS_KERNELS.match, outside)):
        return _COMPILES
    if has_kernels:
        return None
    if any(map(symbols.DRIVER_LAUNCH.match, outside)):
        return _LAUNCHES_COMPILED
    if any(map(symbols.RUNTIME_LAUNCH.match, outside)):
        return "it launches a kernel that is chosen at run time"
    if any(map(symbols.FINDS_FUNCTION.match, outside)):
        return "it calls a function that it looks up at run time"
    if missing := sorted(name for name in outside if not symbols.is_system_symbol(name)):
        return f"it calls {missing[0]} {_NOT_READ}"
    return None
