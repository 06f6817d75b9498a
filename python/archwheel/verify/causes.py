"""Every problem and doubt of each distribution in an input."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from archwheel.arch.sm import Sm
from archwheel.verify.doubts import (
    run_time_compilers,
    server_code_on_jetson,
    suspect_kernels,
    unseen_kernels,
)
from archwheel.verify.inputs import Input
from archwheel.verify.keep import is_nvidias
from archwheel.verify.library import Library
from archwheel.verify.loading import LoadReport
from archwheel.verify.main_code import compiles_only_extras
from archwheel.verify.manifests import manifest_in_dist_info, manifest_problems
from archwheel.verify.results import Problem
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.verdict import Verdict
from archwheel.verify.weigh import Part, weigh

# Every torch brings these, for profiling, sparse weights, direct storage and several GPUs.
_ACCESSORY = re.compile(r"nvidia-(cuda-cupti|cusparselt|cufile|nvshmem)\b")


class Setting(NamedTuple):
    targets: tuple[Sm, ...]
    driver: int | None
    # The CPU of each target that was named as a machine.
    cpus: Mapping[Sm, str]


def causes_by_owner(
    found: Input,
    owned: Mapping[Distribution, Sequence[Library]],
    parts: Mapping[str, Part],
    loading: LoadReport,
    setting: Setting,
) -> dict[Distribution, list[Problem]]:
    causes = {
        owner: [
            *_load_problems(loading, owner),
            *_other_cpus(own, setting),
            *_device_problems(found, owner, own, parts, loading, setting),
            *manifest_problems(found, owner, own),
        ]
        for owner, own in owned.items()
    }
    without_code = [
        owner
        for owner, own in owned.items()
        if not any(each.has_device_code or each.makes_kernels for each in own)
    ]
    if len(without_code) == len(owned) and not found.manifests:
        message = (
            f"{found.name} has no CUDA code; it may be a CPU build, compile at run time, "
            "or leave its kernels to a dependency"
        )
        main = next(filter(_is_cpu_build, without_code), without_code[0])
        causes[main].append(Problem("no-cuda-code", message))
    else:
        for owner in filter(_is_cpu_build, without_code):
            message = f"{owner} is a build for CPUs only; install one for CUDA"
            causes[owner].append(Problem("no-cuda-code", message))
    for name in found.unread:
        message = f"{name} comes with no wheel for this Python and CPU, and was not read"
        causes[Distribution(name)] = [Problem("not-read", message, verdict=Verdict.DOUBT)]
    return causes


def set_plugins_aside(loading: LoadReport, parts: Mapping[str, Part]) -> list[str]:
    """NVIDIA's packages bring a plug-in for each kind of network, and no machine has them all."""
    plugins = [
        fault
        for fault in loading.faults
        if fault.code == "library-not-found"
        and not fault.fatal
        and all(is_nvidias(fault.distribution.name, path) for path in fault.libraries)
        and parts.keys().isdisjoint(fault.libraries)
    ]
    loading.faults = [fault for fault in loading.faults if fault not in plugins]
    return [
        f"optional plug-ins of {fault.distribution.name} need libraries that are not installed: "
        + ", ".join(
            dict.fromkeys(PurePath(path).name.partition(".")[0] for path in fault.libraries)
        )
        for fault in plugins
    ]


def _load_problems(loading: LoadReport, owner: Distribution) -> Iterator[Problem]:
    for fault in loading.faults:
        if fault.distribution == owner:
            yield Problem(
                fault.code,
                fault.message,
                library=next(iter(fault.libraries), None),
                verdict=Verdict.BROKEN if fault.fatal else Verdict.GAP,
                covers=tuple(path for path in fault.libraries if path in loading.unloadable),
                gist=fault.gist,
            )


def _device_problems(
    found: Input,
    owner: Distribution,
    libraries: Sequence[Library],
    parts: Mapping[str, Part],
    loading: LoadReport,
    setting: Setting,
) -> Iterator[Problem]:
    used = [library for library in libraries if library.path not in loading.unused]
    own = [parts[each.path] for each in used if each.path in parts]
    # Device functions ship as LTO-IR, to be linked into kernels that are made at run time.
    to_link = {each.path for each in used if each.opaque_bytes and not each.kernels}
    has_linker = is_nvidias(owner.name, "") or run_time_compilers(owner, used)
    is_accessory = _is_accessory(found, owner, libraries)
    only_extras = _has_only_extras(found, owner, used)
    for problem in weigh(own, setting.targets, setting.driver, loading.unloadable, only_extras):
        if problem.status and problem.library in to_link and has_linker:
            problem = replace(problem, code="compiled-at-run-time", verdict=Verdict.DOUBT)
        if problem.status and problem.verdict is Verdict.BROKEN and is_accessory:
            gist = "it has no code for this GPU, but most programs never call it"
            problem = replace(problem, verdict=Verdict.GAP, gist=gist)
        yield problem
    running = [
        each for each in used if each.path not in loading.unloadable and not each.cuda_too_new
    ]
    yield from server_code_on_jetson(running, setting.targets)
    # A kernel table says what was meant, so nothing is left to guess.
    if all(part.own_problems is None for part in own):
        yield from suspect_kernels(running, setting.targets)
        yield from unseen_kernels(owner, running)


def _is_accessory(found: Input, owner: Distribution, libraries: Sequence[Library]) -> bool:
    """Verified alone, it is what the user asks about."""
    has_only_cubins = bool(owner.version) and not any(each.needs for each in libraries)
    return len(found.distributions) > 1 and (has_only_cubins or bool(_ACCESSORY.match(owner.key)))


def _has_only_extras(found: Input, owner: Distribution, libraries: Sequence[Library]) -> bool:
    """A wheel that was built or sliced for Hopper looks the same, but has a manifest."""
    if not libraries or any(each.path in found.manifests for each in libraries):
        return False
    trees = dict.fromkeys(each.tree for each in found.environments)
    return not manifest_in_dist_info(found, owner) and any(
        compiles_only_extras(owner, libraries, tree) for tree in trees
    )


def _is_cpu_build(owner: Distribution) -> bool:
    """Other packages' device code must not hide it. On aarch64, torch's has no label."""
    return owner.version.endswith("+cpu") or owner.key == "torch"


def _other_cpus(libraries: Sequence[Library], setting: Setting) -> Iterator[Problem]:
    built_for = sorted({library.needs.cpu for library in libraries if library.needs})
    for sm in setting.targets:
        if (cpu := setting.cpus.get(sm)) and built_for and cpu not in built_for:
            message = (
                f"the machine named for {sm} has an {cpu} CPU, and this is built for "
                f"{built_for[0]}; take the {cpu} build"
            )
            yield Problem("other-cpu", message, sm=sm, verdict=Verdict.BROKEN)
