"""Adds one input's rows and problems to the report, a distribution at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from archwheel.arch.sm import Sm, sm_table
from archwheel.verify.causes import Setting, causes_by_owner, set_plugins_aside
from archwheel.verify.following import traced_ops
from archwheel.verify.inputs import Input
from archwheel.verify.judge import library_row, op_row, reached_libraries
from archwheel.verify.keep import is_nvidias
from archwheel.verify.library import Library
from archwheel.verify.loading import check_loading
from archwheel.verify.manifest_check import differences
from archwheel.verify.manifests import manifests_of
from archwheel.verify.own import judge_own, own_notes
from archwheel.verify.results import DistributionRow, InputSummary, Problem, Report, Row
from archwheel.verify.sources.distribution import Distribution
from archwheel.verify.verdict import Verdict, worst_verdict
from archwheel.verify.weigh import Part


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
    report.notes += set_plugins_aside(loading, parts)
    is_judged = report.target_source != "none"
    owned = _by_owner(found, libraries, parts)
    causes = causes_by_owner(found, owned, parts, loading, Setting(targets, report.driver, cpus))
    problems: list[Problem] = []
    for owner, every in causes.items():
        kept = tuple(
            replace(each, input=found.name)
            for each in every
            if is_judged or not (each.status or each.verdict is Verdict.DOUBT)
        )
        has_code = any(each.has_device_code for each in owned.get(owner, ()))
        judged_on = targets if is_judged else ()
        report.distributions.append(
            DistributionRow(owner.name, owner.version, found.name, judged_on, has_code, kept)
        )
        problems += kept
    for problem in _merged(problems):
        (report.doubts if problem.verdict is Verdict.DOUBT else report.problems).append(problem)

    report.notes += (note for each in found.manifests.values() for note in own_notes(each))
    report.manifests += manifests_of(found)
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


def _by_owner(
    found: Input, libraries: Sequence[Library], parts: Mapping[str, Part]
) -> dict[Distribution, list[Library]]:
    owned: dict[Distribution, list[Library]] = {each: [] for each in found.distributions}
    for library in libraries:
        owned[found.distribution_of(library.path)].append(library)
    # A manifest may describe a library that is not there.
    for path in parts.keys() - {library.path for library in libraries}:
        owned.setdefault(found.distribution_of(path), []).append(parts[path].library)
    return owned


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
