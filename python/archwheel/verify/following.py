"""Ops whose code leads out of their library: into the input's others, and into dependencies."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from archwheel.verify.inputs import Input, Member
from archwheel.verify.keep import is_nvidias
from archwheel.verify.library import Library
from archwheel.verify.loading import dependencies, families

if TYPE_CHECKING:
    from archwheel.binary.trace.results import TracedOp

_SHORTEST_TELLING_NAME = 3


class _Package(NamedTuple):
    own: Sequence[Library]
    requires: Sequence[str]
    # The names of other distributions' libraries.
    installed: Set[str]


def worth_following(found: Input, libraries: Sequence[Library]) -> list[Member]:
    """The libraries, not traced yet, that define something that an op calls."""
    by_path = {library.path: library for library in libraries}
    members = {member.path: member for member in found.libraries}
    own = {member.identity for member in found.libraries}
    unread = {
        path: {name for op in ops for name in op.unread} for path, ops in _linked(libraries).items()
    }
    names = set().union(*unread.values())
    wanted = {
        path: members[path]
        for path, library in by_path.items()
        if path in members and library.linkage and any(map(library.linkage.defines, names))
    }
    for path in unread.keys() & members.keys():
        if unread[path] and (linkage := by_path[path].linkage):
            installed = dependencies(found, members[path], linkage)
            wanted |= {
                each.location: each._replace(path=each.location)
                for name, each in installed.items()
                if each.identity not in own and name in linkage.needed and not _is_platform(name)
            }
    return [
        member
        for path, member in sorted(wanted.items())
        if not (path in by_path and by_path[path].trace) and not is_nvidias(None, path)
    ]


def traced_ops(found: Input, libraries: Sequence[Library]) -> dict[str, list[TracedOp]]:
    """The ops of each library. What a dependency's code leaves open is no fault of theirs."""
    owners = {
        library.path: found.distribution_of(library.path)
        for library in libraries
        if not library.is_dependency
    }
    everywhere, ops = _linked(libraries), {}
    for owner in {owners[path] for path in everywhere if path in owners}:
        own = [library for library in libraries if owners.get(library.path) == owner]
        others = [library for library in libraries if owners.get(library.path) != owner]
        requires = [requirement.name for requirement in owner.requirements]
        package = _Package(own, requires, {library.name for library in others})
        at_home = _linked(own) if others else everywhere
        for library in (library for library in own if library.path in everywhere):
            pairs = zip(everywhere[library.path], at_home[library.path], strict=True)
            settled = [_settled(op, alone, library, package) for op, alone in pairs]
            ops[library.path] = _with_compiler(settled, library)
    return ops


def _settled(op: TracedOp, alone: TracedOp, home: Library, package: _Package) -> TracedOp:
    """`alone` is the op as far as its own distribution's code shows."""
    if not op.untraced:
        return op
    if not alone.untraced:
        return alone
    obstacles = [each for each in package.own if each.path in alone.too_large] or [home]
    reached = [each for start in obstacles for each in _with_needed(start, package.own)]
    needed = {name for each in reached if each.linkage for name in each.linkage.needed}
    calls_dependency = alone.only_calls_out and any(
        _is_dependency(name, package) for name in needed
    )
    if calls_dependency or not any(map(_has_cuda, reached)):
        return replace(alone, untraced=None, compiles_kernels=False)
    return op


def _with_compiler(ops: list[TracedOp], home: Library) -> list[TracedOp]:
    """In a library that compiles all its kernels, any op that is untraced can only use those."""
    if home.has_device_code or not any(op.compiles_kernels for op in ops):
        return ops
    return [replace(op, compiles_kernels=bool(op.untraced)) for op in ops]


def _linked(libraries: Sequence[Library]) -> Mapping[str, Sequence[TracedOp]]:
    traces = {library.path: library.trace for library in libraries if library.trace}
    if not traces:
        return {}
    from archwheel.binary.trace import link_libraries

    return {path: trace.ops for path, trace in link_libraries(traces).items() if trace.ops}


def _with_needed(library: Library, among: Sequence[Library]) -> Iterator[Library]:
    """It and those that it needs or calls, directly or not."""
    reached = [library]
    for each in reached:
        yield each
        if linkage := each.linkage:
            calls = each.trace.routes.imports.values() if each.trace else ()
            reached += [
                other
                for other in among
                if all(other is not seen for seen in reached)
                and (
                    other.name in linkage.needed
                    or (other.trace and not other.trace.routes.exports.keys().isdisjoint(calls))
                )
            ]


def _has_cuda(library: Library) -> bool:
    needed = library.linkage.needed if library.linkage else ()
    return library.has_device_code or library.makes_kernels or any(map(_is_for_cuda, needed))


def _is_for_cuda(name: str) -> bool:
    return "cuda" in name or is_nvidias(None, name)


def _is_platform(name: str) -> bool:
    from archwheel.binary.trace.symbols import is_system_library

    return is_system_library(name) or bool(families.SYSTEM_LIBRARY.match(name))


def _is_dependency(needed: str, package: _Package) -> bool:
    """With no environment to look in, libtvm_ffi.so is taken to come from apache-tvm-ffi."""
    if _is_platform(needed):
        return False
    if is_nvidias(None, needed) or needed in package.installed:
        return True
    stem = _letters(needed.removeprefix("lib").partition(".")[0])
    return any(
        stem in name or stem.startswith(name)
        for name in map(_letters, package.requires)
        if min(len(stem), len(name)) >= _SHORTEST_TELLING_NAME
    )


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
