"""Adds one input's rows and problems to the report, a distribution at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from archwheel.arch.sm import Sm, sm_table
from archwheel.verify.doubts import server_code_on_jetson, suspect_kernels, unseen_kernels
from archwheel.verify.following import traced_ops
from archwheel.verify.inputs import OWN_LIBRARY, Input
from archwheel.verify.judge import library_row, op_row, reached_libraries
from archwheel.verify.keep import is_nvidias
from archwheel.verify.library import Library
from archwheel.verify.loading import LoadReport, check_loading
from archwheel.verify.manifest_check import differences
from archwheel.verify.own import judge_own, own_notes
from archwheel.verify.results import DistributionRow, InputSummary, Problem, Report, Row
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.verdict import Verdict, worst_verdict
from archwheel.verify.weigh import Part, weigh


def assess(
    report: Report,
    found: Input,
    libraries: list[Library],
    targets: tuple[Sm, ...],
    cpus: Mapping[Sm, str],
) -> None:
    """`cpus` has the CPU of each target that was named as a machine."""
    parts = _parts(found, libraries, targets)
    libraries = [library for library in libraries if not library.is_dependency]
    loading = check_loading(found, {each.path: each.linkage for each in libraries if each.linkage})
    report.notes += _set_plugins_aside(loading, parts)
    is_judged = report.target_source != "none"
    owned: dict[Distribution, list[Library]] = {each: [] for each in found.distributions}
    for library in libraries:
        # Loose images count as one library, under a name that no distribution lists.
        path = library.path if library.needs else found.loose_images[0].path
        owned[found.distribution_of(path)].append(library)
    for path in parts.keys() - {library.path for library in libraries}:
        owned.setdefault(found.distribution_of(path), []).append(parts[path].library)

    causes = {
        owner: [
            *_load_problems(loading, owner),
            *_other_cpus(own, {sm: cpus[sm] for sm in targets if sm in cpus}),
            *_device_problems(owner, own, parts, loading, targets, report.driver),
        ]
        for owner, own in owned.items()
    }
    if not found.manifests and not any(
        each.has_device_code or each.makes_kernels for each in libraries
    ):
        message = f"{found.name} has no CUDA code; it may be a CPU build, or compile at run time"
        next(iter(causes.values())).append(Problem("no-cuda-code", message))
    for name in found.unread:
        message = f"{name} comes with no wheel for this Python and CPU, and was not read"
        owned[source := Distribution(name)] = []
        causes[source] = [Problem("not-read", message, verdict=Verdict.DOUBT)]
    problems: list[Problem] = []
    for owner, every in causes.items():
        kept = tuple(
            replace(each, input=found.name)
            for each in every
            if is_judged or not (each.status or each.verdict is Verdict.DOUBT)
        )
        has_code = any(each.has_device_code for each in owned[owner])
        judged_on = targets if is_judged else ()
        report.distributions.append(
            DistributionRow(owner.name, owner.version, found.name, judged_on, has_code, kept)
        )
        problems += kept
    for problem in _merged(problems):
        (report.doubts if problem.verdict is Verdict.DOUBT else report.problems).append(problem)

    report.manifests += found.manifests.values()
    report.notes += (note for each in found.manifests.values() for note in own_notes(each))
    report.ops += (op for part in parts.values() for op in part.ops)
    report.libraries += (
        part.row
        for part in parts.values()
        if part.library.needs or part.library.kernels or part.library.opaque_bytes
    )
    for library in libraries:
        report.kernels += _kernel_rows(library, found.name, targets)
        if library.path not in found.manifests:
            report.notes += (f"{library.path}: {error}" for error in library.unreadable[:3])
    report.inputs.append(needs := _summary(found, libraries, targets))
    report.notes += found.notes + loading.notes
    if is_judged:
        report.notes += (note for note in _cpu_notes(needs, cpus) if note not in report.notes)


def _parts(found: Input, libraries: list[Library], targets: tuple[Sm, ...]) -> dict[str, Part]:
    by_path = {library.path: library for library in libraries}
    parts = {}
    for path, manifest in found.manifests.items():
        library = by_path.get(path, Library(path))
        ops, own = judge_own(manifest, library, found.name, targets)
        own += differences(manifest, library, found.wheel_name)
        problems = [replace(problem, library=path) for problem in dict.fromkeys(own)]
        parts[path] = Part(library, library_row(library, found.name, targets, True), ops, problems)

    others = [library for library in libraries if library.path not in found.manifests]
    traced = traced_ops(found, others)
    reached = reached_libraries(traced)
    for library in others:
        path = library.path
        ops = [op_row(op, library, by_path, found.name, targets) for op in traced.get(path, ())]
        if ops or (library.has_device_code and not library.is_dependency):
            parts[path] = Part(
                library, library_row(library, found.name, targets, path in reached), ops
            )
    return parts


def _set_plugins_aside(loading: LoadReport, parts: Mapping[str, Part]) -> list[str]:
    """NVIDIA's packages bring a plug-in for each kind of network, and no machine has them all."""
    plugins = [
        fault
        for fault in loading.faults
        if fault.code == "library-not-found"
        and not fault.fatal
        and is_nvidias(fault.distribution.name, "")
        and parts.keys().isdisjoint(fault.libraries)
    ]
    loading.faults = [fault for fault in loading.faults if fault not in plugins]
    return [
        f"optional plug-ins of {fault.distribution.name} need libraries that are not installed: "
        + ", ".join(path.rpartition("/")[2] for path in fault.libraries)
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
            )


def _device_problems(
    owner: Distribution,
    libraries: Sequence[Library],
    parts: Mapping[str, Part],
    loading: LoadReport,
    targets: Sequence[Sm],
    driver: int | None,
) -> Iterator[Problem]:
    used = [library for library in libraries if library.path not in loading.unused]
    yield from weigh(
        [parts[each.path] for each in used if each.path in parts],
        targets,
        driver,
        loading.unloadable,
    )
    running = [
        each for each in used if each.path not in loading.unloadable and not each.cuda_too_new
    ]
    yield from server_code_on_jetson(running, targets)
    # A manifest says what was meant, so nothing is left to guess.
    if all(parts[each.path].own_problems is None for each in running if each.path in parts):
        yield from suspect_kernels(running, targets)
        yield from unseen_kernels(owner, running)
    for library in running if owner.wheel_name else ():
        is_described = library.path in parts and parts[library.path].own_problems is not None
        if library.path.endswith(f"/_native/{OWN_LIBRARY}") and not is_described:
            message = f"{library.path} has no manifest beside it; build the wheel again"
            yield Problem("manifest-mismatch", message, library=library.path)


def _other_cpus(libraries: Sequence[Library], cpus: Mapping[Sm, str]) -> Iterator[Problem]:
    built_for = sorted({library.needs.cpu for library in libraries if library.needs})
    for sm, cpu in cpus.items():
        if built_for and cpu not in built_for:
            message = (
                f"the machine named for {sm} has an {cpu} CPU, and this is built for "
                f"{built_for[0]}; take the {cpu} build"
            )
            yield Problem("other-cpu", message, sm=sm, verdict=Verdict.BROKEN)


def _merged(problems: Iterable[Problem]) -> Iterator[Problem]:
    """One cause is said once, however many libraries it touches."""
    same: dict[object, list[Problem]] = {}
    for problem in problems:
        is_shared = problem.covers or not problem.library
        key = (problem.code, problem.message, problem.sm) if is_shared else problem
        same.setdefault(key, []).append(problem)
    for first, *others in same.values():
        covers = tuple(dict.fromkeys(path for each in (first, *others) for path in each.covers))
        yield replace(
            first,
            library=None if len(covers) > 1 else first.library,
            verdict=worst_verdict(each.verdict for each in (first, *others)),
            covers=covers,
        )


def _kernel_rows(library: Library, origin: str, targets: tuple[Sm, ...]) -> Iterator[Row]:
    by_sm = {row: dict(zip(targets, row, strict=True)) for row in set(library.kernels.values())}
    for name, verdicts in library.kernels.items():
        yield Row(name, library.path, origin, by_sm[verdicts])


def _summary(found: Input, libraries: list[Library], targets: tuple[Sm, ...]) -> InputSummary:
    needs = [library.needs for library in libraries if library.needs]
    sliced = [
        each
        for each in libraries
        if not is_nvidias(found.distribution_of(each.path).name, each.path)
    ]
    return InputSummary(
        name=found.name,
        targets=targets,
        cpus=tuple(sorted({each.cpu for each in needs})),
        cudart=tuple(sorted({each.cudart for each in needs if each.cudart})),
        glibc=max((each.glibc for each in needs if each.glibc), default=None),
        slicing_saves={sm: sum(each.spare_bytes.get(sm, 0) for each in sliced) for sm in targets},
    )


def _cpu_notes(summary: InputSummary, named: Mapping[Sm, str]) -> Iterator[str]:
    for sm in summary.targets:
        info = sm_table().get(sm)
        if info and info.cpu and summary.cpus and info.cpu not in summary.cpus and sm not in named:
            yield (
                f"machines with {sm} have {info.cpu} CPUs, so they need the {info.cpu} build "
                f"and not this {summary.cpus[0]} one"
            )
