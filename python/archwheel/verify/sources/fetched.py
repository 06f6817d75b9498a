"""Inputs that name wheels which are yet to be fetched."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from archwheel.errors import InputError
from archwheel.runtime.index_url import without_credentials
from archwheel.verify.names import printable
from archwheel.verify.sources.contents import Input
from archwheel.verify.sources.download import Link, download
from archwheel.verify.sources.locks import read_lock
from archwheel.verify.sources.requirements import (
    Requirements,
    is_source,
    read_requirements,
    read_text,
)
from archwheel.verify.sources.resolve import known_logins, resolve
from archwheel.verify.sources.selection import Selection
from archwheel.verify.sources.wheels import wheels_input


def fetch_url(url: str) -> tuple[str, Path]:
    """Its name in a report, and its file."""
    return str(Link(url)), download(Link(url), known_logins(url))


def requirement_input(requirement: Requirement, selection: Selection, scratch: Path) -> Input:
    name = without_credentials(str(requirement))
    if is_source(requirement):
        return _together(name, [], [name], selection)
    wheels = resolve(name, Requirements(wanted=[str(requirement)]), selection, scratch)
    return _together(name, wheels, [], selection)


def requirements_input(path: Path, selection: Selection, scratch: Path) -> Input:
    listed = read_requirements(path)
    wheels = resolve(str(path), listed, selection, scratch) if listed.wanted else []
    return _together(str(path), wheels, listed.sources, selection)


def lock_input(path: Path, selection: Selection) -> Input:
    locked, logins = read_lock(read_text(path), path, selection), known_logins()
    wheels = [download(link, logins) for link in locked.wheels]
    offered = ", ".join(sorted(locked.offered - {"dev", *selection.extras}))
    others = offered and f"{path} also has {offered}, which --extra adds"
    found = _together(str(path), wheels, locked.sources, selection, others)
    found.notes += [others] if others else []
    return found


def _together(
    name: str, wheels: Sequence[Path], sources: Sequence[str], selection: Selection, hint: str = ""
) -> Input:
    if not wheels:
        cause = f"{sources[0]} is source code" if sources else "it names no package"
        fix = hint or "only wheels are read, so build one and verify that"
        raise InputError(printable(f"{name} has no wheel for {selection}: {cause}; {fix}"))
    found = wheels_input(name, wheels, selection.python_version.replace(".", ""))
    found.unread = list(sources)
    return found
