"""Adds one input's rows and problems to the report, a distribution at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from archwheel.arch.sm import Sm, sm_table
from archwheel.verify.inputs import OWN_LIBRARY, Input
from archwheel.verify.judge import library_row, op_row, reached_libraries
from archwheel.verify.library import Library
from archwheel.verify.manifest_check import differences
from archwheel.verify.own import judge_own
from archwheel.verify.results import DistributionRow, InputSummary, Problem, Report, Row
from archwheel.verify.verdict import Verdict, worst_verdict
from archwheel.verify.weigh import Part, weigh

if TYPE_CHECKING:
    from archwheel.binary.trace.results import LibraryTrace


def assess(
    report: Report,
    found: Input,
    libraries: list[Library],
    targets: tuple[Sm, ...],
    cpus: Mapping[Sm, str],
) -> None:
    """`cpus` has the CPU of each target that was named as a machine."""
    parts = _parts(found, libraries, targets)
    problems = weigh(parts, targets, report.driver)
    problems += _other_cpus(libraries, {sm: cpus[sm] for sm in targets if sm in cpus})
    problems += (
        Problem(
            "manifest-mismatch",
            f"{library.path} has no manifest beside it; build the wheel again",
            library=library.path,
        )
        for library in libraries
        if PurePosixPath(library.path).name == OWN_LIBRARY
        and found.wheel_name
        and library.path not in found.manifests
    )
    has_device_code = any(library.has_device_code for library in libraries)
    if not found.manifests and not has_device_code:
        message = f"{found.name} has no CUDA code; it may be a CPU build, or compile at run time"
        problems.append(Problem("no-cuda-code", message))
    is_judged = report.target_source != "none"
    problems = [
        replace(each, input=found.name)
        for each in problems
        if is_judged or not (each.status or each.verdict is Verdict.DOUBT)
    ]
    name, version = found.wheel_name.split("-")[:2] if found.wheel_name else (found.name, "")
    report.distributions.append(
        DistributionRow(
            name, version, found.name, targets if is_judged else (), has_device_code, (*problems,)
        )
    )
    for problem in _merged(problems):
        (report.doubts if problem.verdict is Verdict.DOUBT else report.problems).append(problem)

    report.manifests += found.manifests.values()
    report.ops += (op for part in parts for op in part.ops)
    report.libraries += (
        part.row for part in parts if part.library.has_device_code or part.library.trace
    )
    for library in libraries:
        report.kernels += _kernel_rows(library, found.name, targets)
        if library.path not in found.manifests:
            report.notes += (f"{library.path}: {error}" for error in library.unreadable[:3])
    report.inputs.append(needs := _summary(found, libraries, targets))
    report.notes += found.notes
    if is_judged:
        report.notes += (note for note in _cpu_notes(needs, cpus) if note not in report.notes)


def _parts(found: Input, libraries: list[Library], targets: tuple[Sm, ...]) -> list[Part]:
    by_path = {library.path: library for library in libraries}
    parts = []
    for path, manifest in found.manifests.items():
        library = by_path.get(path, Library(path))
        ops, own = judge_own(manifest, library, found.name, targets)
        own += differences(manifest, library, found.wheel_name)
        problems = [replace(problem, library=path) for problem in dict.fromkeys(own)]
        parts.append(Part(library, library_row(library, found.name, targets, True), ops, problems))

    others = [library for library in libraries if library.path not in found.manifests]
    traces = _linked_traces(others)
    reached = reached_libraries(traces)
    for library in others:
        traced = traces[library.path].ops if library.path in traces else ()
        ops = [op_row(op, library, by_path, found.name, targets) for op in traced]
        if ops or library.has_device_code:
            row = library_row(library, found.name, targets, library.path in reached)
            parts.append(Part(library, row, ops))
    return parts


def _linked_traces(libraries: list[Library]) -> dict[str, LibraryTrace]:
    traces = {library.path: library.trace for library in libraries if library.trace}
    if not traces:
        return {}
    from archwheel.binary.trace import link_libraries

    return dict(link_libraries(traces))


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
    return InputSummary(
        name=found.name,
        targets=targets,
        cpus=tuple(sorted({each.cpu for each in needs})),
        cudart=tuple(sorted({each.cudart for each in needs if each.cudart})),
        glibc=max((each.glibc for each in needs if each.glibc), default=None),
    )


def _cpu_notes(summary: InputSummary, named: Mapping[Sm, str]) -> Iterator[str]:
    for sm in summary.targets:
        info = sm_table().get(sm)
        if info and info.cpu and summary.cpus and info.cpu not in summary.cpus and sm not in named:
            yield (
                f"machines with {sm} have {info.cpu} CPUs, so they need the {info.cpu} build "
                f"and not this {summary.cpus[0]} one"
            )
