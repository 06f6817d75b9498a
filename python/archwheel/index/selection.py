"""The wheels of the named projects and of what they need from the index, under one torch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from archwheel.index.catalog import Entry
from archwheel.index.choose import choose_wheel
from archwheel.index.machine import InstalledTorch, Machine
from archwheel.index.requirements import TORCH, own_torch, torch_to_bring
from archwheel.runtime.fit import numbers


class NothingFits(Exception):
    def __init__(self, wanted: Requirement, wheels: Sequence[Entry]) -> None:
        self.wanted, self.wheels = wanted, wheels


class NoCommonTorch(Exception):
    def __init__(self, wheels: Sequence[Entry]) -> None:
        self.wheels = wheels


@dataclass(frozen=True)
class Choice:
    wheel: Entry
    extras: frozenset[str] = frozenset()

    @property
    def requirements(self) -> Iterator[Requirement]:
        """Those that apply here."""
        for requirement in map(Requirement, self.wheel.requires):
            marker, requirement.marker = requirement.marker, None
            if marker is None or any(marker.evaluate({"extra": x}) for x in ("", *self.extras)):
                yield requirement


@dataclass(frozen=True)
class Selection:
    choices: Sequence[Choice]
    # Dependencies of which the index has files, but none that fits.
    passed_over: Sequence[str] = ()
    # With no torch to keep: the release that suits them all, unless the newest will do.
    torch: str | None = None

    @property
    def wheels(self) -> list[Entry]:
        return [choice.wheel for choice in self.choices]


@dataclass(frozen=True)
class Request:
    wanted: Sequence[Requirement]
    machine: Machine
    # Only wheels of this stack.
    stack: str | None = None
    # Whether a project that has no GPU code at all will do.
    pure: bool = True


def select(entries: Sequence[Entry], request: Request) -> Selection:
    """Raises NothingFits or NoCommonTorch."""
    keeps_torch = request.machine.torch is not None
    alone = _gather(entries, request, keeps_torch)
    if keeps_torch:
        return alone
    users = [w for w in alone.wheels if w.name == TORCH or w.needs.torch is not None]
    if len(users) < 2 or not any(map(_torch_of, users)):
        return replace(alone, torch=next(torch_to_bring(users), None))
    names = {wheel.name for wheel in users}
    others = sorted((each for each in entries if each.name in names), key=lambda e: e.release)
    for torch in dict.fromkeys(filter(None, map(_torch_of, [*users, *reversed(others)]))):
        with suppress(NothingFits):
            assumed = replace(request, machine=replace(request.machine, torch=torch))
            return replace(_gather(entries, assumed, keeps_torch), torch=str(torch.version))
    raise NoCommonTorch(users)


def _gather(entries: Sequence[Entry], request: Request, keeps_torch: bool) -> Selection:
    chosen: dict[str, Choice] = {}
    passed_over = []
    waiting = [(each, True) for each in request.wanted]
    while waiting:
        wanted, is_named = waiting.pop(0)
        name = canonicalize_name(wanted.name)
        if name in chosen:
            continue
        files = [entry for entry in entries if entry.name == name]
        # Never beside GPU wheels, or a misfit would go unnoticed.
        pure = (request.pure or not is_named) and not any(entry.manifest for entry in files)
        asked = [entry for entry in files if _is_asked_for(entry, wanted, request)]
        if wheel := choose_wheel(asked, request.machine, pure=pure):
            chosen[name] = Choice(wheel, frozenset(wanted.extras))
            needed = chosen[name].requirements
            waiting += ((each, False) for each in needed if not _stays(each, keeps_torch))
        elif is_named:
            raise NothingFits(wanted, asked)
        elif files:
            passed_over.append(str(wanted))
    return Selection(list(chosen.values()), passed_over)


def _is_asked_for(entry: Entry, wanted: Requirement, request: Request) -> bool:
    if request.stack and entry.manifest and entry.manifest.stack.name != request.stack:
        return False
    # A slice of torch may take the place of that very torch, and of no other.
    if entry.name == TORCH and (kept := request.machine.torch):
        same_line = numbers(entry.needs.cuda or "")[:1] == numbers(kept.cuda or "")[:1]
        if entry.release != Version(kept.version.public) or not same_line:
            return False
    return wanted.specifier.contains(entry.version)


def _stays(dependency: Requirement, keeps_torch: bool) -> bool:
    if canonicalize_name(dependency.name) == TORCH:
        return keeps_torch
    try:
        return dependency.specifier.contains(metadata.version(dependency.name), prereleases=True)
    except (metadata.PackageNotFoundError, InvalidVersion):
        return False


def _torch_of(wheel: Entry) -> InstalledTorch | None:
    release = str(wheel.release) if wheel.name == TORCH else own_torch(wheel)
    return (
        InstalledTorch(Version(release), wheel.needs.cuda) if release and wheel.needs.cuda else None
    )
