"""From the causes of single libraries to the faults of their package, each said once."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from archwheel.verify.alternatives import build_key, without_cpu, without_cuda
from archwheel.verify.loading import families
from archwheel.verify.loading.causes import Cause, Diagnosis, Kind
from archwheel.verify.loading.essential import is_essential
from archwheel.verify.loading.linker import Linker, Loaded
from archwheel.verify.loading.promises import broken_promises, oldest_glibc
from archwheel.verify.loading.wording import (
    CODES,
    GISTS,
    NO_GPU_CODE,
    describe,
    describe_for_torch,
    numbers_in,
)
from archwheel.verify.sources.distribution import Distribution

_ABSENT = Kind.NO_LIBRARY, Kind.NO_TOOLKIT


@dataclass(frozen=True)
class LoadFault:
    """It holds on every GPU."""

    code: str
    message: str
    libraries: tuple[str, ...]
    distribution: Distribution
    # False if the package works without these libraries.
    fatal: bool
    # The cause in a few words, unless it stops only a part of the GPU code.
    gist: str = ""


class Package:
    def __init__(
        self, owner: Distribution, libraries: Sequence[Loaded], linker: Linker, diagnosis: Diagnosis
    ) -> None:
        self._owner, self._environment = owner, linker.environment
        self._diagnosis = diagnosis
        self._builds = Counter(map(_build_of, libraries))
        closures = {each: linker.closure(each, owner) for each in libraries}
        self.unused = {
            each
            for each, closure in closures.items()
            if self._is_for_other_torch(each)
            or any(map(families.OTHER_VENDORS_LIBRARY.match, [*closure.by_name, *closure.absent]))
        }
        causes = {
            each: diagnosis.cause(closures[each], owner)
            for each in libraries
            if each not in self.unused
        }
        self.loading = [closures[each] for each, cause in causes.items() if cause is None]
        # One that fails by itself may still load as part of another.
        loaded = {each.linkage for closure in self.loading for each in closure.libraries}
        failing = {each.linkage for each in causes} - loaded
        for sibling in self._outside(libraries, linker) if failing else ():
            closure = linker.closure(sibling, owner)
            inside = {each.linkage for each in closure.libraries}
            if inside & failing and diagnosis.cause(closure, owner) is None:
                loaded |= inside
        working = [each for each in libraries if each.linkage in loaded]
        self.unloadable: dict[Loaded, Cause] = {}
        for library, cause in causes.items():
            if cause and library.linkage not in loaded:
                if any(_replaces(each, library, cause) for each in working):
                    self.unused.add(library)
                else:
                    self.unloadable[library] = cause
        self._closures = {each: closures[each] for each in libraries if each not in self.unused}

    def load_faults(self) -> Iterator[LoadFault]:
        # One that another needs is reported with that one, whose search path it inherits.
        inner = {
            each.linkage for root in self.unloadable for each in self._closures[root].libraries[1:]
        }
        outer = [each for each in self.unloadable if each.linkage not in inner] or self.unloadable
        groups = []
        for cause, named in _grouped((each, self.unloadable[each]) for each in outer):
            inside = {each.linkage for root in named for each in self._closures[root].libraries}
            groups.append((cause, named, [at for at in self.unloadable if at.linkage in inside]))
        stopped = [self._surely_stopped(cause, failing) for cause, _, failing in groups]
        fatal = list(map(self._is_essential, stopped))
        # Several causes may do together what none does alone.
        if not any(fatal) and self._is_essential([each for some in stopped for each in some]):
            fatal = list(map(bool, stopped))
        with_kernels = {each for each in self._closures if each.linkage.has_device_code}
        has_none_left = bool(with_kernels) and with_kernels <= self.unloadable.keys()
        for group, is_fatal in zip(groups, fatal, strict=True):
            fault = self._fault(*group, is_fatal)
            yield fault if is_fatal else replace(fault, gist=NO_GPU_CODE if has_none_left else "")

    def name_faults(self) -> Iterator[LoadFault]:
        if not self._owner.wheel_name:
            return
        said = {CODES[cause.kind] for cause in self.unloadable.values()}
        glibc = oldest_glibc(self._environment.distributions)
        causes = [
            (each, cause)
            for each in self._closures
            for cause in broken_promises(
                each, self._owner, self._builds[_build_of(each)] == 1, glibc
            )
            if CODES[cause.kind] not in said
        ]
        for cause, named in _grouped(causes):
            is_fatal = self._is_essential(self._surely_stopped(cause, named))
            yield self._fault(cause, named, named, is_fatal)

    def _outside(self, libraries: Sequence[Loaded], linker: Linker) -> list[Loaded]:
        """Its other libraries, where the input is only a part of it."""
        given = {each.linkage for each in libraries}
        every = filter(None, map(linker.at, linker.libraries_of(self._owner).values()))
        return [each for each in every if each.linkage not in given]

    def _is_for_other_torch(self, library: Loaded) -> bool:
        named, torch = (
            families.torch_named(library.member.path),
            self._environment.distribution("torch"),
        )
        is_one_of_several = named is not None and self._builds[_build_of(library)] > 1
        return is_one_of_several and torch is not None and not torch.version.startswith(named or "")

    def _fault(
        self, cause: Cause, named: Sequence[Loaded], failing: Sequence[Loaded], is_fatal: bool
    ) -> LoadFault:
        owner, environment = self._owner, self._environment
        if cause == self._diagnosis.torch_cause:
            message, gist = describe_for_torch(cause, owner, environment)
        else:
            message = describe(cause, [each.member.path for each in named], owner, environment)
            gist = GISTS[cause.kind]
        paths = tuple(dict.fromkeys(each.member.path for each in [*named, *failing]))
        return LoadFault(CODES[cause.kind], message, paths, owner, is_fatal, gist)

    def _surely_stopped(self, cause: Cause, failing: Sequence[Loaded]) -> Sequence[Loaded]:
        if cause.kind is Kind.NAMED_GLIBC:
            return ()  # It loads wherever glibc is new enough.
        is_own = cause.kind is Kind.NO_TOOLKIT and cause != self._diagnosis.torch_cause
        return () if is_own and self._finds_its_own_toolkit(failing) else failing

    def _is_essential(self, libraries: Sequence[Loaded]) -> bool:
        locations = {each.member.location for each in libraries}
        closures = list(self._closures.values())
        return bool(locations) and is_essential(
            locations, closures, self._owner, self._environment.tree
        )

    def _finds_its_own_toolkit(self, failing: Sequence[Loaded]) -> bool:
        """A package that asks for none, and loads by hand, may look in CUDA_HOME when it runs."""
        asked = [each for each in (self._owner.key, *self._owner.requires) if "extra" not in each]
        return not any(each.startswith(("nvidia", "cuda-toolkit")) for each in asked) and not any(
            families.is_module(each.linkage) for each in failing
        )


def _build_of(library: Loaded) -> str:
    path = without_cpu(families.without_python(library.member.path))
    return families.TORCH_LABEL.sub("\0", build_key(path))


def _stem(name: str) -> str:
    return name.partition(".so")[0]


def _replaces(working: Loaded, failing: Loaded, cause: Cause) -> bool:
    """Whether they are builds of one library, as for FFmpeg 6 and FFmpeg 7."""
    if _build_of(working) == _build_of(failing):
        return True
    if cause.kind is Kind.OTHER_CUDA and without_cuda(working.member.path) == failing.member.path:
        return True
    names = {re.sub(r"\d+", "", each.member.path) for each in (working, failing)}
    wanted = set(map(_stem, cause.wanted)) if cause.kind is Kind.NO_LIBRARY else set()
    return len(names) == 1 and not wanted.isdisjoint(map(_stem, working.linkage.needed))


def _grouped(causes: Iterable[tuple[Loaded, Cause]]) -> Iterator[tuple[Cause, list[Loaded]]]:
    groups: dict[tuple[Kind, str], dict[Loaded, Cause]] = {}
    for library, cause in causes:
        detail = ""
        if cause.kind in (Kind.OLD_LIBRARY, Kind.OTHER_RELEASE):
            detail = posixpath.basename(cause.present)
        elif cause.kind is Kind.LEFT_OUT:
            detail = cause.needer
        groups.setdefault((cause.kind, detail), {})[library] = cause
    for (kind, _), group in groups.items():
        first, *_ = each = list(group.values())
        wanted = tuple(dict.fromkeys(name for cause in each for name in cause.wanted))
        if kind in (Kind.NAMED_GLIBC, Kind.OTHER_CUDA):
            first = max(each, key=lambda cause: numbers_in(cause.wanted[0]))
        elif kind in (*_ABSENT, Kind.OLD_LIBRARY):
            first = first._replace(wanted=wanted)
        yield first, list(group)
