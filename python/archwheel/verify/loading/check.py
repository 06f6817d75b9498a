"""The load faults of one input, each cause once."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from archwheel.arch.parse import dotted
from archwheel.verify.alternatives import build_key
from archwheel.verify.loading import families
from archwheel.verify.loading.causes import Diagnosis
from archwheel.verify.loading.linkage import Linkage
from archwheel.verify.loading.linker import Closure, Linker, Loaded
from archwheel.verify.loading.package import LoadFault, Package
from archwheel.verify.loading.wording import some
from archwheel.verify.sources.contents import Input
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.sources.environment import Environment
from archwheel.verify.sources.member import Member, Source


@dataclass
class LoadReport:
    faults: list[LoadFault] = field(default_factory=list)
    unloadable: set[str] = field(default_factory=set)
    # Builds for another CUDA, torch, Python or make of GPU, beside one that loads.
    unused: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def check_loading(found: Input, linkages: Mapping[str, Linkage]) -> LoadReport:
    """`linkages` has the input's libraries, by their paths."""
    members = [member for member in found.libraries if member.path in linkages]
    known: dict[Source, Linkage | None] = {each.identity: linkages[each.path] for each in members}
    packages: dict[Environment, dict[Distribution, list[Loaded]]] = {}
    for member in members:
        owner, linkage = found.distribution_of(member.path), linkages[member.path]
        if not linkage.is_program and (owner.version or _uses_gpus(linkage)):
            here = packages.setdefault(found.environment_of(member), {})
            here.setdefault(owner, []).append(Loaded(member, linkage))

    report = LoadReport()
    unproven: list[Closure] = []
    for environment, by_owner in packages.items():
        linker = Linker(environment, known)
        diagnosis = Diagnosis(linker)
        faults: dict[Distribution, list[LoadFault]] = {}
        for owner, libraries in by_owner.items():
            if any(_uses_gpus(each.linkage) for each in libraries):
                package = Package(owner, libraries, linker, diagnosis)
                report.unused.update(each.member.path for each in package.unused)
                report.unloadable.update(each.member.path for each in package.unloadable)
                faults[owner] = list(package.load_faults())
                # A manifest has its own check of the wheel's name.
                if found.manifests.keys().isdisjoint(each.member.path for each in libraries):
                    faults[owner] += package.name_faults()
                unproven += (
                    each
                    for each in package.loading
                    if not diagnosis.sees_system(each.libraries[0].linkage.cpu)
                )
        report.faults += _with_stand_ins(faults)
    if unproven:
        report.notes.append(_what_is_unproven(found, unproven))
    return report


def dependencies(found: Input, member: Member, linkage: Linkage) -> Mapping[str, Member]:
    """The files that the loader would bring in with it, inside the input or not, by name."""
    linker = Linker(found.environment_of(member), {member.identity: linkage})
    closure = linker.closure(Loaded(member, linkage), found.distribution_of(member.path))
    return {name: each.member for name, each in closure.by_name.items()}


def _with_stand_ins(faults: Mapping[Distribution, Sequence[LoadFault]]) -> Iterator[LoadFault]:
    """A package may install itself once for each CUDA line, as NAME-cu12 and NAME-cu13."""
    loading = {
        build_key(owner.key): owner
        for owner, own in faults.items()
        if not any(fault.fatal for fault in own)
    }
    for owner, own in faults.items():
        other = loading.get(build_key(owner.key), owner)
        for fault in own:
            if fault.fatal and fault.code == "library-not-found" and other.key != owner.key:
                fault = replace(fault, fatal=False, gist=f"{other.name} loads in its place")
            yield fault


def _uses_gpus(linkage: Linkage) -> bool:
    known = families.CUDA_LIBRARY, families.DRIVER_LIBRARY, families.TORCH_LIBRARY
    return linkage.has_device_code or any(
        each.match(name) for each in known for name in linkage.needed
    )


def _what_is_unproven(found: Input, closures: Sequence[Closure]) -> str:
    absent = {name for closure in closures for name in closure.absent}
    known = families.SYSTEM_LIBRARY, families.DRIVER_LIBRARY, families.TORCH_LIBRARY
    wants = ["a torch with the symbols that it was built for"] * any(
        map(families.TORCH_LIBRARY.match, absent)
    )
    others = [name for name in absent if not any(each.match(name) for each in known)]
    wants += sorted(others, key=lambda name: ("cudart" not in name, name))
    if glibc := max((each.libraries[0].linkage.glibc or () for each in closures), default=()):
        has_stack = (each.libraries[0].linkage.has_executable_stack for each in closures)
        limit = " to 2.40 (for its executable stack)" * any(has_stack)
        wants.insert(0, f"glibc {dotted(glibc)}{limit}")
    return (
        f"only an environment can show whether {posixpath.basename(found.name)} loads"
        + (f", which takes {some(wants, 5)}" if wants else "")
        + "; once it is installed, verify it by name or by its environment's folder"
    )
